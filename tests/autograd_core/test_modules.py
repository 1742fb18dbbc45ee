"""Each layer against PyTorch's, and what `Module` itself does."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import autograd_core
from autograd_core.func.trees import leaves_of
from tests.autograd_core.engines import on_both_engines
from tests.autograd_core.op_table import lines
from tests.autograd_core.oracle import ENGINES, Run, assert_agree, assert_same

# A layer, and after the colon its arguments.
LAYERS = lines("""
    Linear(4, 2): cube; Linear(4, 2, bias=False): a; Identity(3): a; Flatten(): cube
    Unflatten(1, (2, 2)): a; Embedding(3, 2, padding_idx=0): order
    Embedding(3, 4, max_norm=1.0): index; ReLU(): a; ReLU(inplace=True): a * 1; ReLU6(): a * 5
    LeakyReLU(0.1, True): a * 1; ELU(0.5): a; SiLU(): a; GELU("tanh"): a; Softplus(2): a
    Sigmoid(): a; LogSigmoid(): a; Tanh(): a; Hardtanh(): a; Softmax(1): a; LogSoftmax(0): a
    Dropout(0.0): a; Conv1d(4, 2, 3, stride=2, padding=1): signal
    Conv2d(4, 6, (3, 2), groups=2, padding="same", bias=False): images
    Conv2d(4, 2, 3, padding=(1, 2), padding_mode="reflect"): images
    ConvTranspose2d(4, 2, 3, 2, 1, 1): images; ConvTranspose2d(4, 2, 3, 2): images, (12, 13)
    MaxPool2d(2): images; AvgPool2d(3, 2, 1): images; AdaptiveAvgPool2d(2): images
    ZeroPad2d(1): images; ConstantPad1d((1, 2), 3.0): a; ConstantPad2d(1, 2.0): a
    ReflectionPad2d(2): images; ReplicationPad2d((1, 0, 2, 1)): images; LayerNorm(4): cube
    LayerNorm((3, 4), bias=False): cube; GroupNorm(2, 4): images; BatchNorm1d(4): a
    BatchNorm1d(4, momentum=None, affine=False): signal; BatchNorm2d(4): images
    BatchNorm2d(4, track_running_stats=False): images; CosineSimilarity(0): a, b; MSELoss(): a, b
    L1Loss(reduction="sum"): a, b; SmoothL1Loss(beta=0.5): a, b; HuberLoss(delta=0.5): a, b
    KLDivLoss(reduction="batchmean"): a, unit; BCELoss(WEIGHTS): unit, A.sigmoid()
    BCEWithLogitsLoss(pos_weight=WEIGHTS): a, unit; NLLLoss(ignore_index=1): a, labels
    CrossEntropyLoss(WEIGHTS, label_smoothing=0.1): a, labels; RNNCell(4, 3): a, square
    RNNCell(4, 2, nonlinearity="relu"): row; GRUCell(4, 4): a, b; GRUCell(4, 2, False): a
    LSTMCell(4, 4): a, (b, c); LSTMCell(4, 2): row; MultiheadAttention(4, 2): cube, cube, cube
    MultiheadAttention(4, 2, bias=False): a, b, c, mask[0, :3], True, square, False
    MultiheadAttention(4, 2, kdim=3, vdim=3, batch_first=True): cube, batch, batch, mask[:2], False
    MultiheadAttention(4, 1, add_bias_kv=True, add_zero_attn=True): cube, cube, cube, mask[:, :2]
    MultiheadAttention(4, 2): batch.mT, cube, cube, None, True, cube.view(6, 2, 2)
    TransformerEncoderLayer(4, 2, 8, 0.0): cube
    TransformerEncoderLayer(4, 2, 8, 0.0, "gelu", 0.1, True, True): cube, square.triu(1) != 0
    TransformerEncoder(torch.nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2): cube
    SELU(): a; CELU(0.5): a; Mish(): a; Hardsigmoid(): a; Hardswish(): a; Threshold(0.1, 2): a
    RReLU(0.2, 0.2): a; PReLU(4): images; GLU(): a; Hardshrink(): a; Softshrink(0.2): a
    Softsign(): a; Tanhshrink(): a; Softmin(1): a; Softmax2d(): images; Dropout1d(): signal
    Dropout2d(0.3): images; Dropout3d(): images; AlphaDropout(): a; FeatureAlphaDropout(): images
    Bilinear(3, 4, 2): square, a; EmbeddingBag(3, 2, mode="sum"): order
    Conv3d(2, 2, 2, padding=1, padding_mode="replicate"): images
    ConvTranspose1d(4, 2, 3, 2): signal, (16,); ConvTranspose3d(2, 2, 2, groups=2): images
    MaxPool1d(2): signal; MaxPool3d(2, return_indices=True): images; AvgPool1d(3, 2, 1): signal
    AvgPool3d(2): images; AdaptiveAvgPool1d(3): signal; AdaptiveAvgPool3d(2): images
    AdaptiveMaxPool1d(1): signal; AdaptiveMaxPool2d(2): images; AdaptiveMaxPool3d(2): images
    LPPool1d(2, 2): signal; LPPool2d(2, 2): images; LPPool3d(2, 2): images
    MaxUnpool1d(2): a[:1, :3], labels[None]; MaxUnpool2d(2): a[None, :1, :3], labels[None, None]
    MaxUnpool3d(2): a[None, None, :1, :3], labels[None, None, None]; ZeroPad1d(1): a
    ZeroPad3d(1): cube; ConstantPad3d(1, 2.0): cube; ReflectionPad1d(2): a
    ReflectionPad3d(1): images; ReplicationPad1d(2): a; ReplicationPad3d(1): images
    CircularPad1d(2): a; CircularPad2d(1): images; CircularPad3d(1): images
    Upsample(scale_factor=2, mode="bilinear"): images; UpsamplingNearest2d(7): images
    UpsamplingBilinear2d(7): images; PixelShuffle(2): images; PixelUnshuffle(2): images[:, :, :4]
    ChannelShuffle(2): images; Unfold(2): images; Fold((2, 4), 2): cube.mT
    SyncBatchNorm(4): images; BatchNorm3d(2): images[None]; InstanceNorm1d(3): a
    InstanceNorm2d(4, affine=True, track_running_stats=True): images; InstanceNorm3d(2): images
    RMSNorm(4): cube; RMSNorm((3, 4), 0.1, False): cube; LocalResponseNorm(3): images
    PairwiseDistance(1): a, b; SoftMarginLoss(): a, A.sign()
    MultiLabelSoftMarginLoss(WEIGHTS): a, unit; MarginRankingLoss(0.5): a, b, A.sign()
    HingeEmbeddingLoss(2): a, A.sign(); CosineEmbeddingLoss(): a, b, A[:, 1].sign()
    TripletMarginLoss(2, 1): a, b, c; TripletMarginWithDistanceLoss(swap=True): a, b, c
    MultiMarginLoss(weight=WEIGHTS): a, labels; MultiLabelMarginLoss(): a[:2], order - 1
    PoissonNLLLoss(False): unit, positive; GaussianNLLLoss(full=True): a, b, 0.5
    CTCLoss(): tall.log_softmax(1), index[::2], (4,), (2,); RNN(4, 3): cube
    RNN(4, 2, 2, "relu", False, True): cube; GRU(4, 3, 2, dropout=0.3, bidirectional=True): cube
    GRU(4, 4): a, b[:1]; LSTM(4, 2, batch_first=True): cube
    LSTM(3, 4, 2): batch[:, :3], (cube, heads[0]); LSTM(4, 3, 2, bidirectional=True, proj_size=2): a
    TransformerDecoderLayer(4, 2, 8, 0.0): cube, heads[0]
    TransformerDecoderLayer(4, 2, 8, 0.0, "gelu", 0.1, True, True): cube, heads[0], square, spd[0]
    TransformerDecoder(torch.nn.TransformerDecoderLayer(4, 2, 8, 0.0), 2): a, b
    Transformer(4, 2, 1, 2, 8, 0.0, batch_first=True): cube, heads[0], None, square
    Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh())[:1]: a
""")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("entry", LAYERS)
def test_a_layer_starts_trains_and_evaluates_as_in_pytorch(entry):
    constructor, _, arguments = entry.partition(": ")
    results = []
    for torch in ENGINES:
        torch.manual_seed(0)
        torch.set_default_dtype(torch.float64)
        try:
            layer = Run(torch, f"torch.nn.{constructor}").result
        finally:
            torch.set_default_dtype(torch.float32)
        found = {}
        for mode in ("train", "eval"):
            run = Run(torch, f"({arguments},)")
            returned = getattr(layer, mode)()(*run.result)
            outputs = [each for each in leaves_of(returned) if each is not None]
            grads, _ = run.gradients(outputs, list(layer.parameters()))
            found |= {(mode, number): each for number, each in enumerate([*outputs, *grads])}
        results.append(found | layer.state_dict())
    theirs, ours = results
    assert list(ours) == list(theirs)
    for key in theirs:
        assert_same(ours[key], theirs[key], str(key))


def test_every_layer_is_compared():
    containers = {
        "DataParallel",
        "Module",
        "ModuleDict",
        "ModuleList",
        "Parameter",
        "ParameterDict",
        "ParameterList",
        "RNNBase",
    }
    classes = {name for name, each in vars(autograd_core.nn).items() if inspect.isclass(each)}
    assert classes - containers == {entry.partition("(")[0] for entry in LAYERS}


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("lengths", [(4, 2, 1), (2, 4, 3)])
def test_packed_sequences(name, lengths):
    def program(torch):
        rnn, layer = torch.nn.utils.rnn, getattr(torch.nn, name)(3, 2, 2, bidirectional=True)
        sequences = [torch.randn(length, 3, requires_grad=True) for length in lengths]
        packed = rnn.pack_sequence(sequences, enforce_sorted=lengths[0] == 4)
        output, state = layer(packed, layer(packed)[1])
        padded = rnn.pad_packed_sequence(output, True, -1.0, total_length=5)
        grads = torch.autograd.grad(padded[0].sin().sum(), [*sequences, *layer.parameters()])
        return packed, padded, state, grads, rnn.pad_sequence(sequences, padding_side="left")

    assert_agree(program)


@on_both_engines
@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("nn.LSTM(2, 2)(x)", RuntimeError),
        ("nn.GRU(3, 2)(x, x)", RuntimeError),
        ("nn.RNN(3, 2)(x[None])", ValueError),
        ("nn.RNN(3, 2, nonlinearity='gelu')", ValueError),
        ("nn.GRU(3, 2, proj_size=1)", ValueError),
        ("nn.InstanceNorm1d(3)(x[None])", ValueError),
        ("nn.Transformer(4, 2, 1, 1, 4, batch_first=True)(x, x)", RuntimeError),
        ("nn.utils.rnn.pack_padded_sequence(x, [1, 2])", RuntimeError),
        ("nn.utils.rnn.pack_padded_sequence(x, [1, 0])", RuntimeError),
    ],
)
def test_a_layer_refuses_bad_input(torch, call, error):
    with pytest.raises(error):
        eval(call, {"nn": torch.nn, "x": torch.ones(4, 2, 3)})


def test_a_parameter_dict_and_the_causal_mask():
    def program(torch):
        members = torch.nn.ParameterDict({"b": torch.ones(1), "a": torch.zeros(2)})
        members["c"] = torch.nn.Parameter(torch.ones(3))
        del members["b"]
        mask = torch.nn.Transformer.generate_square_subsequent_mask(3)
        return dict(members.named_parameters()), list(members), "a" in members, len(members), mask

    assert_agree(program)


def test_the_math_kernel_of_attention_has_a_second_derivative():
    def program(torch):
        attention, x = torch.nn.attention, torch.randn(1, 1, 2, 4, requires_grad=True)
        with attention.sdpa_kernel(attention.SDPBackend.MATH):
            y = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    assert_agree(program)


def test_overwriting_a_given_hidden_state_is_an_inplace_conflict():
    """Which error PyTorch gives depends on the kernel that it picks."""
    torch = autograd_core
    layer, hidden = torch.nn.LSTM(2, 2), torch.ones(1, 1, 2, requires_grad=True) * 1
    output, _ = layer(torch.ones(3, 1, 2), (hidden, torch.ones(1, 1, 2)))
    hidden.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def _model(torch):
    nn = torch.nn
    model = nn.Module()
    model.scale = nn.Parameter(torch.ones(1))
    model.register_buffer("seen", torch.zeros(1))
    model.register_buffer("scratch", torch.zeros(1), persistent=False)
    model.blocks = nn.ModuleList([nn.Linear(1, 1, bias=False)])
    model.heads = nn.ModuleDict({"tied": model.blocks[0], "other": nn.ReLU()})
    model.extra = nn.ParameterList([nn.Parameter(torch.ones(2))])
    return model


@on_both_engines
def test_members_are_found_once_and_in_order(torch):
    model = _model(torch)
    assert list(dict(model.named_parameters())) == ["scale", "blocks.0.weight", "extra.0"]
    assert list(dict(model.named_buffers())) == ["seen", "scratch"]
    assert list(dict(model.named_modules())) == [
        "",
        "blocks",
        "blocks.0",
        "heads",
        "heads.other",
        "extra",
    ]
    assert list(model.state_dict()) == [
        "scale",
        "seen",
        "blocks.0.weight",
        "heads.tied.weight",
        "extra.0",
    ]
    assert model.get_submodule("heads.tied").weight is model.get_parameter("blocks.0.weight")


@on_both_engines
def test_assignment_keeps_the_kind_of_a_member(torch):
    model = _model(torch)
    model.seen = torch.ones(2)
    model._parameters["scale"] = replacement = torch.zeros(1)
    del model.blocks
    assert (model.state_dict()["seen"].tolist(), model.scale is replacement) == ([1, 1], True)
    assert not hasattr(model, "blocks")
    with pytest.raises(TypeError, match="cannot assign"):
        model.scale = torch.ones(1)
    with pytest.raises(KeyError, match="already exists"):
        model.register_buffer("heads", None)


@on_both_engines
def test_load_state_dict(torch):
    model, state = _model(torch), copy.deepcopy(_model(torch).state_dict())
    state["scale"] += 4
    model.load_state_dict(state)
    assert (model.scale.item(), model.scale.requires_grad) == (5, True)
    state["stray"] = state.pop("seen")
    assert tuple(model.load_state_dict(state, strict=False)) == (["seen"], ["stray"])
    with pytest.raises(RuntimeError, match=r'Missing key\(s\) in state_dict: "seen"'):
        model.load_state_dict(state)
    with pytest.raises(RuntimeError, match="size mismatch for scale"):
        model.load_state_dict({"scale": torch.ones(2)}, strict=False)


@on_both_engines
def test_settings_reach_every_child(torch):
    model = pickle.loads(pickle.dumps(_model(torch)))
    model.scale.sum().backward()
    model.double().eval().requires_grad_(False)
    tensors = [*model.parameters(), *model.buffers(), model.scale.grad]
    assert {(each.dtype, each.requires_grad) for each in tensors} == {(torch.float64, False)}
    assert not any(module.training for module in model.modules())
    model.zero_grad(set_to_none=False)
    assert model.scale.grad.tolist() == [0]


@on_both_engines
def test_sequences_of_modules(torch):
    nn = torch.nn
    stack = nn.Sequential(nn.ReLU(), nn.Linear(1, 2))
    stack.append(nn.Tanh()).insert(0, nn.Sigmoid())
    del stack[1]
    stack[-1] = nn.Identity()
    assert repr(stack) == (
        "Sequential(\n  (0): Sigmoid()\n  (1): Linear(in_features=1, out_features=2, bias=True)\n"
        "  (2): Identity()\n)"
    )


@on_both_engines
def test_forward_hooks(torch):
    layer = torch.nn.Identity()
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, output: output * args[0])
    layer.register_forward_hook(
        lambda module, args, kwargs, output: output + 1, prepend=True, with_kwargs=True
    )
    with layer.register_forward_hook(lambda *args: 1 / 0), pytest.raises(ZeroDivisionError):
        layer(torch.ones(()))
    assert layer(torch.ones(())).item() == 6


@on_both_engines
def test_backward_hooks_see_and_replace_gradients(torch):
    class Scale(torch.nn.Module):
        def forward(self, x, factor):
            return x * factor, "label"

    def hook(module, grad_input, grad_output):
        seen.extend([each and each.item() for each in (*grad_input, *grad_output)])
        return grad_input[0] + 1, None

    layer, x, seen = Scale(), torch.ones((), requires_grad=True), []
    layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 10, None))
    layer.register_full_backward_hook(hook)
    layer(x, 2)[0].backward()
    assert (seen, x.grad.item()) == ([20, None, 10, None], 21)


@on_both_engines
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_a_backward_hook_runs_where_no_input_needs_a_gradient(torch):
    layer, seen = torch.nn.Linear(1, 1), []
    layer.register_full_backward_hook(
        lambda module, grad_input, grad_output: seen.append(grad_input)
    )
    layer(torch.ones(1)).backward()
    assert seen == [(None,)]


@on_both_engines
def test_gradient_clipping(torch):
    x = torch.zeros(2, requires_grad=True)
    x.grad = torch.tensor([3.0, -4.0])
    assert torch.nn.utils.clip_grad_norm_([x, torch.zeros(1)], 1.0).item() == 5
    torch.nn.utils.clip_grad_value_(x, 0.7)
    np.testing.assert_allclose(x.grad.tolist(), [0.6, -0.7], rtol=1e-5)
    x.grad /= 0
    with pytest.raises(RuntimeError, match="non-finite"):
        torch.nn.utils.clip_grad_norm_(x, 1.0, error_if_nonfinite=True)


@on_both_engines
def test_batch_norm_saves_its_statistics_and_updates_them_unnoticed(torch):
    norm, x = torch.nn.BatchNorm1d(2), torch.eye(2, requires_grad=True)
    frozen = norm.eval()(x)
    first, second = norm.train()(x), norm(x)
    (frozen + first).sum().backward()
    norm.get_buffer("running_mean").zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        second.sum().backward()


@on_both_engines
def test_a_wrapper_can_pass_unknown_attributes_on(torch):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Linear(3, 1)

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

    wrapper = Wrapper().type(torch.DoubleTensor)
    assert (wrapper.in_features, wrapper.weight.dtype) == (3, torch.float64)


@on_both_engines
def test_the_old_backward_hook_sees_the_last_node(torch):
    model, seen = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Flatten(0)), []
    model.register_backward_hook(lambda module, inputs, outputs: seen.append(inputs[0].tolist()))
    with pytest.warns(FutureWarning, match="non-full backward hook"):
        result = model(torch.tensor([[-1.0, 1.0]], requires_grad=True) * 1)
    result.sum().backward()
    assert seen == [[[1, 1]]]


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
@pytest.mark.parametrize(
    "options", [{}, {"enable_nested_tensor": False}, {"norm_first": True}, {"nhead": 1}]
)
@pytest.mark.parametrize("padding", [[0, 0, 1], [0, 1, 0]], ids=["trailing", "inside"])
def test_an_encoder_gives_zeros_at_padding_where_pytorch_does(options, padding):
    def program(torch):
        settings = {"nhead": 2, "batch_first": True, **options}
        nested = settings.pop("enable_nested_tensor", True)
        layer = torch.nn.TransformerEncoderLayer(4, dim_feedforward=8, **settings)
        encoder = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=nested).eval()
        x, mask = torch.randn(2, 3, 4), torch.tensor([[0, 0, 0], padding]).bool()
        tracked = encoder(x, src_key_padding_mask=mask)
        with torch.no_grad():
            return tracked, encoder(x, src_key_padding_mask=mask)

    assert_agree(program)


@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_trusts_the_causal_hint_where_pytorch_does(need_weights):
    def program(torch):
        x, hides_nothing = torch.randn(3, 1, 4), torch.zeros(3, 3)
        attention = torch.nn.MultiheadAttention(4, 2)
        return attention(x, x, x, None, need_weights, hides_nothing, is_causal=True)

    assert_agree(program)
