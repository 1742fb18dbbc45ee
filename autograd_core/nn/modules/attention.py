"""Multi-head attention and the transformer encoder."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autograd_core import dtypes
from autograd_core._tensor import Tensor
from autograd_core.autograd.state import state
from autograd_core.devices import Device
from autograd_core.nn import functional as F
from autograd_core.nn import init
from autograd_core.nn.modules.activation import GELU, Dropout, ReLU
from autograd_core.nn.modules.container import ModuleList
from autograd_core.nn.modules.linear import Linear, new_parameter
from autograd_core.nn.modules.module import Module
from autograd_core.nn.modules.normalization import LayerNorm
from autograd_core.ops.joining import cat
from autograd_core.tensor_base import needs_grad


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """A mask to add to the scores. In a boolean one, True hides."""
    if mask.is_floating_point():
        return mask
    if mask.dtype is not dtypes.bool_:
        raise AssertionError("only bool and floating types of masks are supported")
    return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)


class MultiheadAttention(Module):
    """Scaled dot-product attention in several heads, with its projections."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        if embed_dim % num_heads:
            raise AssertionError("embed_dim must be divisible by num_heads")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        is_packed = self.kdim == self.vdim == embed_dim
        for name, shape, is_wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), is_packed),
            ("q_proj_weight", (embed_dim, embed_dim), not is_packed),
            ("k_proj_weight", (embed_dim, self.kdim), not is_packed),
            ("v_proj_weight", (embed_dim, self.vdim), not is_packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(
                name, new_parameter(shape, device, dtype) if is_wanted else None
            )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            (init.zeros_, init.xavier_uniform_, init.xavier_normal_)[parameter.ndim - 1](parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """`is_causal` says that `attn_mask` is the causal mask, which then may not be read."""
        if is_causal and attn_mask is None:
            raise RuntimeError("Need attn_mask if specifying the is_causal hint.")
        if (
            query.ndim not in (2, 3)
            or not query.ndim == key.ndim == value.ndim
            or query.size(-1) != self.embed_dim
        ):
            raise AssertionError(
                f"expected 2-D or 3-D inputs and an embedding dimension of {self.embed_dim}, but "
                f"got {list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
            )
        q, k, v = map(self._split_heads, self._project(query, key, value))
        mask = self._merge_masks(attn_mask, key_padding_mask, q, k)
        for extra_k, extra_v in self._extra_positions(k):
            k, v = cat([k, extra_k], 2), cat([v, extra_v], 2)
            mask = None if mask is None else F.pad(mask, (0, 1))

        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = (q * self.head_dim**-0.5) @ k.transpose(-2, -1)
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            trusts_hint = is_causal and key_padding_mask is None
            mixed = F.scaled_dot_product_attention(
                q, k, v, None if trusts_hint else mask, dropout, trusts_hint
            )
        mixed = mixed.transpose(1, 2) if self.batch_first else mixed.permute(2, 0, 1, 3)
        output = F.linear(mixed.reshape(query.shape), self.out_proj.weight, self.out_proj.bias)
        return output, weights if weights is None or query.ndim == 3 else weights.squeeze(0)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return F.linear(query, packed, bias).chunk(3, -1)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if packed is None else packed.chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return [*map(F.linear, (query, key, value), weights, biases)]

    def _split_heads(self, tensor: Tensor) -> Tensor:
        """To [batch, head, position, feature]."""
        if tensor.ndim == 2:
            tensor = tensor.unsqueeze(0)
        elif not self.batch_first:
            tensor = tensor.transpose(0, 1)
        return tensor.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2)

    def _merge_masks(
        self, attn_mask: Tensor | None, padding_mask: Tensor | None, q: Tensor, k: Tensor
    ) -> Tensor | None:
        batch, heads, queries, keys = *q.shape[:3], k.size(2)
        mask = None
        if attn_mask is not None:
            if attn_mask.shape not in ((queries, keys), (batch * heads, queries, keys)):
                raise RuntimeError(
                    f"The shape of attn_mask is {list(attn_mask.shape)}, but should be "
                    f"{[queries, keys]} or {[batch * heads, queries, keys]}."
                )
            mask = _additive(attn_mask, q)
            mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
        if padding_mask is not None:
            if padding_mask.size(-1) != keys or padding_mask.numel() != batch * keys:
                raise AssertionError(
                    f"Expected key_padding_mask of shape {[batch, keys]}, but got "
                    f"{list(padding_mask.shape)}"
                )
            padding = _additive(padding_mask, q).reshape(batch, 1, 1, keys)
            mask = padding if mask is None else mask + padding
        return mask

    def _extra_positions(self, k: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The keys and values that `add_bias_kv` and `add_zero_attn` append."""
        shape = (len(k), self.num_heads, 1, self.head_dim)
        if self.bias_k is not None:
            yield (
                self.bias_k.view(shape[1:]).expand(shape),
                self.bias_v.view(shape[1:]).expand(shape),
            )
        if self.add_zero_attn:
            yield k.new_zeros(shape), k.new_zeros(shape)


def activation_named(activation: str | Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    if not isinstance(activation, str):
        return activation
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation should be relu/gelu, not {activation}")
    return F.relu if activation == "relu" else F.gelu


class TransformerEncoderLayer(Module):
    """Self-attention, and a feed-forward network."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        self.norm_first = norm_first
        self.norm1 = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
        self.dropout1, self.dropout2 = Dropout(dropout), Dropout(dropout)
        self.activation = activation_named(activation)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Any:
        def attend(x: Tensor) -> Any:
            mixed, _ = self.self_attn(
                x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal
            )
            return self.dropout1(mixed)

        def feed_forward(x: Tensor) -> Any:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        if self.norm_first:
            x = src + attend(self.norm1(src))
            return x + feed_forward(self.norm2(x))
        x = self.norm1(src + attend(src))
        return self.norm2(x + feed_forward(x))


class TransformerEncoder(Module):
    """A stack of copies of one encoder layer."""

    enable_nested_tensor = mask_check = True

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm
        self.enable_nested_tensor, self.mask_check = enable_nested_tensor, mask_check

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        skipped = None
        if mask is None and src_key_padding_mask is not None and self._skips_padding(src):
            skipped = self._trailing_padding(src_key_padding_mask)
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        if skipped is not None:
            src = src.masked_fill(skipped.unsqueeze(-1), 0)
        return src if self.norm is None else self.norm(src)

    def _skips_padding(self, src: Tensor) -> bool:
        """Say whether PyTorch would take its fast path, which gives zeros at padded positions."""
        layer = self.layers[0]
        if not self.enable_nested_tensor or not isinstance(layer, TransformerEncoderLayer):
            return False
        attention, activation = layer.self_attn, layer.activation
        is_usual_layer = (
            attention.batch_first
            and attention.num_heads % 2 == 0
            and attention.in_proj_bias is not None
            and not layer.norm_first
            and (activation in (F.relu, F.gelu) or isinstance(activation, ReLU | GELU))
        )
        is_recorded = state.recording and any(map(needs_grad, (src, *layer.parameters())))
        return is_usual_layer and src.ndim == 3 and not (layer.training or is_recorded)

    def _trailing_padding(self, padding_mask: Tensor) -> Tensor | None:
        """The padded positions, or None unless they all come at the ends of their sequences."""
        is_padding = padding_mask != 0
        if not (is_padding[:, :-1] & ~is_padding[:, 1:]).any():
            return is_padding
        if not self.mask_check:
            raise NotImplementedError(
                "mask_check=False is not supported for a mask with padding inside a sequence"
            )
        return None
