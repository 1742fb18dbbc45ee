"""Probabilistic models, quantisers, diffusion, graphs, metric learning, flows and ODEs."""

import diffusers
import pyro
import pyro.distributions as dist
import pytest
import torch
import torch.nn.functional as F
import torch_geometric as pyg
import vector_quantize_pytorch as vq
import x_transformers
import zuko
from loops import STEPS, fit
from pyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO, TraceGraph_ELBO, autoguide
from pytorch_metric_learning import losses, miners
from torch import nn
from torchdiffeq import odeint_adjoint


def infer(model, guide, elbo, data_of):
    pyro.clear_param_store()
    svi = SVI(model, guide, pyro.optim.ClippedAdam({"lr": 0.01}), elbo)
    for _ in range(STEPS):
        svi.step(data_of())


def test_pyro_autoencoder():
    encoder, decoder = nn.Linear(6, 4), nn.Sequential(nn.Linear(2, 6), nn.Sigmoid())

    def model(x):
        pyro.module("decoder", decoder)
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(torch.zeros(2), 1).to_event(1))
            pyro.sample("x", dist.Bernoulli(decoder(z)).to_event(1), obs=x)

    def guide(x):
        pyro.module("encoder", encoder)
        mean, log_scale = encoder(x).chunk(2, 1)
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(mean, log_scale.exp()).to_event(1))

    infer(model, guide, Trace_ELBO(), lambda: torch.rand(8, 6).round())


def test_pyro_mixture():
    @pyro.infer.config_enumerate
    def model(x):
        shares = pyro.sample("shares", dist.Dirichlet(torch.ones(2)))
        means = pyro.sample("means", dist.Normal(torch.zeros(2), 5).to_event(1))
        with pyro.plate("rows", len(x)):
            cluster = pyro.sample("cluster", dist.Categorical(shares))
            pyro.sample("x", dist.Normal(means[cluster], 1), obs=x)

    data = torch.randn(12)
    guide = autoguide.AutoNormal(pyro.poutine.block(model, hide=["cluster"]))
    infer(model, guide, TraceEnum_ELBO(max_plate_nesting=1), lambda: data)


def test_pyro_score_function():
    def model(x):
        is_high = pyro.sample("is_high", dist.Bernoulli(0.5))
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.Normal(is_high, 1), obs=x)

    def guide(x):
        chance = pyro.param("chance", torch.tensor(0.4), dist.constraints.unit_interval)
        baseline = {"baseline": {"use_decaying_avg_baseline": True}}
        pyro.sample("is_high", dist.Bernoulli(chance), infer=baseline)

    infer(model, guide, TraceGraph_ELBO(num_particles=2), lambda: 1 + torch.randn(8))


QUANTISERS = {
    "moving-average": lambda: vq.VectorQuantize(8, 16, threshold_ema_dead_code=1),
    "learned": lambda: vq.VectorQuantize(8, 16, learnable_codebook=True, ema_update=False),
    "residual": lambda: vq.ResidualVQ(dim=8, codebook_size=8, num_quantizers=2, kmeans_init=True),
    "lookup-free": lambda: vq.LFQ(dim=8, codebook_size=16),
    "finite-scalar": lambda: vq.FSQ([5, 5, 3], dim=8),
}


@pytest.mark.parametrize("name", QUANTISERS)
def test_quantiser(name):
    model = nn.ModuleList([nn.Linear(4, 8), QUANTISERS[name](), nn.Linear(8, 4)])

    def loss_of():
        x = torch.randn(4, 6, 4)
        codes, _, *penalties = model[1](model[0](x))
        return F.mse_loss(model[2](codes), x) + sum(each.sum() for each in penalties)

    fit(model, loss_of)


def test_denoising_diffusion():
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    model = diffusers.UNet2DModel(
        8, block_out_channels=[8], layers_per_block=1, norm_num_groups=2, dropout=0.1, **blocks
    )
    noising = diffusers.DDPMScheduler(50)
    average = diffusers.training_utils.EMAModel(model.parameters())

    def loss_of():
        average.step(model.parameters())
        (images, noise), times = torch.randn(2, 4, 3, 8, 8), torch.randint(50, (4,))
        return F.mse_loss(model(noising.add_noise(images, noise, times), times).sample, noise)

    fit(model, loss_of)


def test_variational_autoencoder():
    model = diffusers.AutoencoderKL(block_out_channels=[8], norm_num_groups=2)

    def loss_of():
        images = torch.randn(2, 3, 8, 8)
        posterior = model.encode(images).latent_dist
        error = F.l1_loss(model.decode(posterior.sample()).sample, images)
        return error + 1e-3 * posterior.kl().mean()

    fit(model, loss_of)


def test_autoregressive_transformer():
    layers = x_transformers.Decoder(dim=16, depth=1, heads=2, attn_dropout=0.1, rotary_pos_emb=True)
    network = x_transformers.TransformerWrapper(num_tokens=20, max_seq_len=12, attn_layers=layers)
    model = x_transformers.AutoregressiveWrapper(network)
    fit(model, lambda: model(torch.randint(20, (4, 12))))


def test_nodes_of_one_graph():
    model = pyg.nn.GAT(4, 8, num_layers=2, out_channels=3, dropout=0.2)
    x, edges, labels = torch.randn(12, 4), torch.randint(12, (2, 30)), torch.randint(3, (12,))
    fit(model, lambda: F.nll_loss(model(x, edges).log_softmax(1)[:8], labels[:8]))


def test_batches_of_graphs():
    model = pyg.nn.GIN(4, 8, num_layers=2, out_channels=3, norm="batch_norm")

    def loss_of():
        graphs = [pyg.data.Data(torch.randn(n, 4), torch.randint(n, (2, 8))) for n in (3, 5, 4, 6)]
        batch = pyg.data.Batch.from_data_list(graphs)
        logits = pyg.nn.global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
        return F.cross_entropy(logits, torch.randint(3, (4,)))

    fit(model, loss_of)


def test_metric_learning():
    model = nn.ModuleList([nn.Linear(6, 4), losses.ArcFaceLoss(3, 4)])
    miner, triplets = miners.TripletMarginMiner(), losses.TripletMarginLoss()

    def loss_of():
        embeddings, labels = model[0](torch.randn(12, 6)), torch.arange(12) % 3
        mined = triplets(embeddings, labels, miner(embeddings, labels))
        return mined + 0.1 * model[1](embeddings, labels)

    fit(model, loss_of)


def test_normalising_flow():
    flow = zuko.flows.NSF(2, 1, transforms=1, hidden_features=[8])
    fit(flow, lambda: -flow(torch.randn(8, 1)).log_prob(torch.randn(8, 2)).mean())


class Field(nn.Sequential):
    def forward(self, time, state):
        return super().forward(state)


def test_differential_equation():
    field, times = Field(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2)), torch.linspace(0, 1, 3)

    def loss_of():
        start = torch.randn(4, 2)
        path = odeint_adjoint(field, start, times, method="midpoint")
        return (path[-1] - start.flip(1)).abs().mean()

    fit(field, loss_of)
