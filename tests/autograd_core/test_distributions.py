"""The distributions against PyTorch's. With one seed, the samples are the same."""

import re

import numpy as np
import pytest
from scipy import stats

import autograd_core
from tests.autograd_core.engines import on_both_engines
from tests.autograd_core.op_table import lines
from tests.autograd_core.oracle import Run, assert_agree

# A distribution, and after the colon another of its family.
PAIRS = lines("""
    Normal(a, positive): Normal(row, 2.0); Normal(scalar, 0.5): Normal(a, unit)
    Categorical(unit): Categorical(logits=row); Categorical(logits=cube): Categorical(positive)
    Categorical(logits=masked[1:]): Categorical(logits=row)
    Bernoulli(unit): Bernoulli(logits=a); Bernoulli(logits=a): Bernoulli(unit)
""")


@pytest.mark.parametrize("pair", PAIRS)
def test_samples_measures_and_gradients(pair):
    def program(torch):
        run = Run(torch, ", ".join(f"torch.distributions.{each}" for each in pair.split(": ")))
        p, q = run.result
        samples = [p.sample(), p.sample((2, 5)), p.expand((2, *p.batch_shape)).sample()]
        found = [*map(p.log_prob, samples), p.entropy(), torch.distributions.kl_divergence(p, q)]
        if p.has_rsample:
            found += [p.rsample((2,)), p.cdf(samples[0]), p.icdf(p.cdf(samples[0]) / 2)]
        grads = [each.detach() for each in run.gradients(found)[0]]
        return samples, found, grads, p.mean, p.stddev, p.mode, p.batch_shape, p.event_shape

    assert_agree(program)


# The same for the other families, with the measures that each has besides `log_prob`.
FAMILIES = {
    "Uniform(a, a + unit): Uniform(-9.0, positive + 3)": "mean variance entropy cdf",
    "Gamma(positive, unit): Gamma(unit, 2.0)": "mean variance mode entropy",
    "Gamma(unit, 3.0): Gamma(positive * 50, unit)": "mean variance mode entropy",
    "Beta(positive, unit): Beta(2.0, positive)": "mean variance mode entropy",
    "Dirichlet(positive): Dirichlet(unit)": "mean variance mode entropy",
    "Dirichlet(unit): Dirichlet(unit[0])": "mean variance mode entropy",
    "OneHotCategorical(unit): OneHotCategorical(logits=row)": "mean variance mode entropy",
    "OneHotCategoricalStraightThrough(logits=a): OneHotCategorical(unit)": "probs logits",
    "Independent(Normal(cube, unit), 2): Independent(Normal(a, 1.0), 2)": "mean mode entropy",
    "Independent(Bernoulli(unit), 1): Independent(Bernoulli(logits=a), 1)": "variance entropy",
    "MultivariateNormal(vec, spd): MultivariateNormal(square[:2], spd[0])": (
        "mean variance entropy scale_tril precision_matrix"
    ),
    "MultivariateNormal(tall, precision_matrix=spd[0]): MultivariateNormal(vec, spd[1])": (
        "mode covariance_matrix scale_tril"
    ),
    "MultivariateNormal(a, scale_tril=unit[0].diag()): MultivariateNormal(row, b.T @ b + eye)": (
        "stddev entropy covariance_matrix"
    ),
    "Transformed(Normal(a, unit), squash): Transformed(Normal(b, 1.0), squash)": "cdf",
    "Transformed(Normal(scalar, 1.0), AffineTransform(a, row)): ": "cdf",
    "Transformed(Normal(a, 0.3), [AffineTransform(1, row, 1), TanhTransform(1)]): ": "",
    "Transformed(Uniform(unit, 2.0), [ExpTransform().inv, ComposeTransform(squash)]): ": "",
}


def _distributions(torch, text):
    """The distributions that `text` lists, and the run that holds their leaves."""
    D = torch.distributions
    run = Run(torch, "a, b, cube, positive, row, scalar, spd, square, tall, unit, vec")
    names = {
        "Transformed": D.TransformedDistribution,
        "eye": torch.eye(4),
        "squash": [D.TanhTransform(), D.AffineTransform(1.0, -2.0)],
    }
    scope = vars(D) | run.inputs | names
    return [eval(each, scope) for each in text.split(": ") if each], run


@pytest.mark.parametrize("family", FAMILIES)
def test_the_other_families(family):
    def program(torch):
        (p, *others), run = _distributions(torch, family)
        samples = [p.sample(), p.sample((2, 3)), p.expand((2, *p.batch_shape)).sample()]
        found = [
            *map(p.log_prob, samples),
            *(torch.distributions.kl_divergence(p, q) for q in others),
        ]
        for name in FAMILIES[family].split():
            if name == "cdf":
                found += [p.cdf(samples[0]), p.icdf(p.cdf(samples[0]) / 2)]
            else:
                found.append(p.entropy() if name == "entropy" else getattr(p, name))
        found = [each.nan_to_num() for each in found]
        grads = [each.detach() for each in run.gradients(found)[0]]
        return samples, found, grads, p.batch_shape, p.event_shape, p.has_rsample

    # PyTorch's gamma sampler holds a constant in single precision.
    assert_agree(program, tolerance=1e-5 if re.match("Gamma|Beta|Dirichlet", family) else None)


@pytest.mark.parametrize("family", [each for each in FAMILIES if "Bernoulli" not in each])
def test_gradients_through_samples(family):
    def program(torch):
        (p, *_), run = _distributions(torch, family)
        if not p.has_rsample:
            return p.sample()
        sample = p.rsample((2,))
        weighted = (sample * torch.rand(sample.shape)).sum()
        return sample, torch.autograd.grad(weighted, run.leaves, materialize_grads=True)

    # PyTorch approximates the gradients of gamma and Dirichlet samples.
    assert_agree(program, tolerance=2e-3 if re.match("Gamma|Beta|Dirichlet", family) else None)


@pytest.mark.parametrize("shape", [0.05, 0.7, 3.0, 500.0])
def test_gamma_and_beta_samples_keep_their_quantile(shape):
    torch, step = autograd_core, shape * 1e-6
    torch.manual_seed(0)
    shapes = torch.full((50,), shape, dtype=torch.float64, requires_grad=True)
    families = [
        (torch.distributions.Gamma, stats.gamma, ()),
        (torch.distributions.Beta, stats.beta, (1.0,)),
    ]
    for family, reference, others in families:
        samples = family(shapes, 1.0).rsample()
        quantiles = reference.cdf(samples.detach().numpy(), shape, *others)
        above, below = (reference.ppf(quantiles, shape + each, *others) for each in (step, -step))
        (grad,) = torch.autograd.grad(samples.sum(), shapes)
        np.testing.assert_allclose(grad.numpy(), (above - below) / (2 * step), rtol=1e-5)


def test_a_users_transform_and_distribution():
    def program(torch):
        D = torch.distributions

        class Cube(D.transforms.Transform):
            domain = codomain = D.constraints.real
            bijective, sign = True, 1

            def _call(self, x):
                return x**3

            def log_abs_det_jacobian(self, x, y):
                return (3 * x**2).log()

        class Cubed(D.transformed_distribution.TransformedDistribution):
            def __init__(self, loc):
                self.loc = loc
                super().__init__(D.Normal(loc, 1.0), [Cube(cache_size=1)])

        cubed = Cubed(torch.zeros(3, requires_grad=True))
        log_prob = cubed.log_prob(cubed.rsample())
        return log_prob, torch.autograd.grad(log_prob.sum(), cubed.loc)

    assert_agree(program)


def test_outcomes_that_are_ruled_out():
    def program(torch):
        kl, values = torch.distributions.kl_divergence, torch.tensor([[0.0, 1.0], [0.5, 0.5]])
        families = torch.distributions.Categorical, torch.distributions.Bernoulli
        return [
            (kl(each(values), each(values.flip(0))), each(values).entropy()) for each in families
        ]

    assert_agree(program)


@on_both_engines
@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        ("Normal(x / 0, 1)", ValueError, r"parameter loc .* the constraint Real\(\)"),
        ("Normal(0, x)", ValueError, "parameter scale .* GreaterThan"),
        ("Normal(x, 1).log_prob(x.new_ones(3))", ValueError, "not broadcastable"),
        ("Categorical(x * 0)", ValueError, "Simplex"),
        ("Categorical(logits=x / 0)", ValueError, "parameter logits"),
        ("Categorical(x, x)", ValueError, "but not both"),
        ("Categorical(x).log_prob(x * 2)", ValueError, "within the support"),
        ("Bernoulli(x * 2)", ValueError, "Interval"),
        ("Bernoulli(x).log_prob(x / 2)", ValueError, "Boolean"),
        ("Uniform(x, 1.0)", ValueError, "parameter low .* LessThan"),
        ("Uniform(0.0, 0.5).log_prob(x)", ValueError, "within the support"),
        ("Gamma(x, 1.0)", ValueError, "parameter concentration"),
        ("Beta(1.0, x)", ValueError, "GreaterThan"),
        ("Dirichlet(x + 1).log_prob(x + 1)", ValueError, "Simplex"),
        ("OneHotCategorical(x).log_prob(x + 1)", ValueError, "OneHot"),
        ("Independent(Normal(x, 1), 2)", ValueError, "reinterpreted_batch_ndims"),
        ("MultivariateNormal(x)", ValueError, "Exactly one"),
        ("MultivariateNormal(x, x.diag())", ValueError, "PositiveDefinite"),
        ("MultivariateNormal(x, scale_tril=x.diag())", ValueError, "LowerCholesky"),
        ("MultivariateNormal(x, (x + 1).diag()).log_prob(x[:1])", ValueError, "event_shape"),
        (
            "TransformedDistribution(Normal(x, 1), TanhTransform()).log_prob(x * 2)",
            ValueError,
            "support",
        ),
        ("kl_divergence(Normal(0, 1), Bernoulli(x))", NotImplementedError, "KL"),
    ],
)
def test_refusals(torch, call, error, phrase, monkeypatch):
    # Another test's `torch.compile` turns validation off for the whole process.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    with pytest.raises(error, match=phrase):
        eval(call, {**vars(torch.distributions), "x": torch.tensor([0.0, 1.0])})


@on_both_engines
def test_validation_can_be_turned_off(torch):
    normal = torch.distributions.Normal(0.0, -1.0, validate_args=False)
    assert normal.entropy().isnan()
