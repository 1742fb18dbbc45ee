"""The expressions on which the engine must agree with PyTorch. `oracle.INPUTS` has their names."""


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def on(inputs, calls):
    return [f"{name}.{call}" for name in inputs.split() for call in calls]


UNARY = [
    f"{name}()"
    for name in """
    abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc exp expm1 floor lgamma log
    log10 log1p log2 logit nan_to_num neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt
    square tan tanh trunc
    """.split()  # noqa: SIM905
]
BINARY = "add atan2 div hypot logaddexp maximum minimum mul pow remainder sub xlogy".split()  # noqa: SIM905
COMPARISONS = "eq ne lt le gt ge logical_and logical_or logical_xor".split()  # noqa: SIM905
REDUCTIONS = "amax amin logsumexp mean nanmean nansum std sum var all any".split()  # noqa: SIM905
ALONG_ONE_DIM = "argmax argmin cumprod cumsum log_softmax max median min prod softmax sort".split()  # noqa: SIM905

ELEMENTWISE = [
    *on("unit positive strided scalar empty", UNARY),
    *on(
        "positive", [f"{op}({other})" for op in BINARY for other in ("unit", "row.abs()", "scalar")]
    ),
    *on("empty strided column", [f"{op}(row)" for op in BINARY if op not in ("pow", "xlogy")]),
    *on("ties", [f"{op}({other})" for op in COMPARISONS for other in ("a", "ties[0]")]),
    *lines("""
    a.add(b, alpha=2); a.sub(row, alpha=0.5); a.add(2); a.sub(2, alpha=3); a.mul(2.5); a.div(2)
    a.pow(2); a.pow(3); a.pow(0); positive.pow(-1.5); positive.pow(0.5); a.remainder(0.7); a + 1
    1 + a; a - 1; 1 - a; a * b; 2 * a; a / b; 2 / a; 2**a; a % b; -a; +a; abs(a); a**1; a < 0
    a <= b; a > b; 0 >= a; ties == 2; ties != 2; ~mask; mask & (a > 0); mask | True; mask ^ mask[0]
    ints << 2; ints >> 1; ints & 6; ints // 4; ints % -3; 7 // ints; 7 % ints; ints / 2; ints**2
    ints * 0.5; ints + mask; mask + mask; mask * mask; A // 0.3; 2**ints
    ints.div(4, rounding_mode="trunc"); A.div(0.3, rounding_mode="floor"); mask.logical_not()
    a.addcmul(b, row, value=0.5); a.addcdiv(row, positive, value=2); a.addcmul(b, c); a.lerp(b, 0.3)
    a.lerp(row, 0.8); a.lerp(b, unit); unit.logit(0.3); a.clamp(-0.5, 0.5); a.clamp(min=0)
    a.clamp(max=0); a.clamp(1, -1); a.clamp(b, c); a.clamp(min=row); a.clamp(max=b)
    a.clamp_min(0.1); a.clamp_max(0.1); ints.clamp(0, 2.5); torch.where(mask, a, row)
    torch.where(mask, a, 0.0); torch.where(mask, 1, 2.5); a.where(mask, b); torch.where(mask)
    a.masked_fill(mask, 2.0); a.masked_fill(mask[0], scalar); torch.max(a, b); torch.min(a, row)
    holes.nan_to_num(2.0); masked.nan_to_num(neginf=-5); mask.nonzero(); edges.isnan()
    edges.isinf(); edges.isfinite(); edges.isneginf(); edges.isposinf(); a.isclose(a + 1e-6)
    torch.allclose(a, b); torch.equal(a, a); torch.equal(a, row); a.float(); a.half(); a.long()
    a.bool(); a.to(torch.int8); ints.double(); a.to("cpu"); a.to(ints); a.double()
    a.to(torch.float64, copy=True); a.type_as(a.float()); a.clone(); strided.contiguous()
    a.contiguous(); a.detach(); scalar.item(); ints.tolist(); float(scalar); ints.count_nonzero()
    ties.count_nonzero(1)
    """),
]

# Corners, poles, ties and non-finite values.
AWKWARD = [
    *on("edges", [call for call in UNARY if "gamma" not in call]),
    *lines("""
    zeros.pow(2); zeros.pow(0.5); zeros.pow(0); zeros.pow(1); zeros.pow(-1); zeros.pow(ties)
    ties.pow(zeros); 0**ties; zeros.norm(); zeros.norm(1); zeros.norm(3, 1); ties.norm(0.5)
    ties.norm(inf, 1); zeros.std(); ties.std(1); ties.max(); ties.min(); ties.max(1); ties.min(0)
    ties.amax(1); ties.amin(); ties.maximum(zeros); ties.minimum(zeros); ties.median()
    ties.sort(stable=True); ties.sort(stable=True, descending=True); ties.argmax(1); ties.prod(1)
    ties.prod(); ties.cumprod(1); ties.cumprod(0); ties.clamp(0, 2); ties.clamp_min(0)
    ties.clamp_max(2); ties.clamp(zeros, zeros + 2); zeros.xlogy(ties); zeros.atan2(zeros)
    zeros.hypot(zeros); a / zeros; masked.softmax(1); masked.log_softmax(1); masked.logsumexp(1)
    masked.logaddexp(masked); holes.max(); holes.max(1); holes.amin(1); holes.median()
    holes.median(1); holes.sort(1); holes.argmin(1); holes.nansum(1); holes.nanmean(1)
    holes.maximum(a); holes.clamp(0, 3); row[:1].var(); empty.mean(); torch.cdist(ties, ties)
    F.normalize(zeros); linalg.det(singular); F.cosine_similarity(ties, zeros); F.leaky_relu(edges)
    F.elu(edges[:6]); F.softplus(edges[:6]); F.logsigmoid(edges[:6]); F.l1_loss(ties, zeros)
    F.huber_loss(ties, zeros); F.relu6(ties * 3); F.smooth_l1_loss(ties, zeros)
    F.binary_cross_entropy(ties.clamp(0, 1), unit.detach())
    F.scaled_dot_product_attention(a, tall.t().repeat(2, 1)[:4], tall, mask)
    F.max_pool2d(ties[None], 2, 1); F.max_pool2d(holes[None], 2, 1); F.avg_pool2d(holes[None], 1)
    torch.complex(zeros, zeros).angle(); torch.complex(zeros, zeros).sgn()
    zeros.sinc(); torch.special.i1(zeros); holes.cummax(1); holes.quantile(0.5, 1); ties.copysign(a)
    a.scatter_reduce(0, order, ties[:2], "prod"); ties.scatter_reduce(0, order, ties[1:], "amax")
    F.hardswish(ties); F.hardsigmoid(ties); F.pdist(zeros); F.lp_pool1d(zeros, 2, 2)
    F.cross_entropy(masked[1:], labels[:2]); F.nll_loss(a, labels * 0, ignore_index=0)
    """),
    # Arguments at their limits.
    *lines("""
    F.lp_pool1d(signal, inf, 2); F.lp_pool2d(images, -inf, 2, 1, True); F.lp_pool3d(images, inf, 2)
    a.fmod(inf); (a * 1e17).detach().fmod(3); a.renorm(2, 0, inf); a.renorm(inf, 0, 0.5)
    a.var(correction=20); unit.logit(1); F.normalize(a, inf); F.pdist(a, inf); F.pdist(a, 0)
    F.softplus(a, 1, inf); F.huber_loss(a, b, delta=inf); a.quantile(1.0); a.clamp(-inf, inf)
    """),
]

REDUCING = [
    *on(
        "cube",
        [f"{op}({args})" for op in REDUCTIONS for args in ("1", "(0, -1)", "-1, keepdim=True")],
    ),
    *on(
        "strided scalar",
        [f"{op}(0)" for op in REDUCTIONS + ALONG_ONE_DIM if op not in ("std", "var")],
    ),
    *on("cube", [f"{op}({dim})" for op in ALONG_ONE_DIM for dim in (1, -1)]),
    *on(
        "a scalar", [f"{op}()" for op in ("sum", "mean", "prod", "max", "min", "median", "argmax")]
    ),
    *on("empty", lines("sum(); sum(0); prod(0); mean(1); amax(1); cumsum(0); softmax(1); norm()")),
    *lines("""
    a.var(); a.std(); a.var(False); a.var(1, unbiased=False); a.std(0, correction=2, keepdim=True)
    torch.var_mean(cube, (0, 2)); torch.var_mean(a, correction=0); a.sum(dtype=torch.float32)
    a.sum(axis=1, keepdims=True); a.sum(None, True); a.sum([]); mask.sum()
    ints.mean(dtype=torch.float64); a.max(1, keepdim=True); a.median(0, True); a.prod(1, True)
    a.argmin(keepdim=True); a.sort(descending=True); a.argsort(0); a.topk(2)
    a.topk(2, 0, largest=False); a.topk(0); a.norm(); a.norm(1); a.norm(3, 1)
    a.norm(1.5, (0, 1), True); a.norm(inf); a.norm(-inf, 0); a.norm(0); a.norm(-1, 1); a.norm("fro")
    a.float().softmax(1, torch.float64).detach(); ints.cumsum(1); mask.any(); torch.cdist(a, b)
    torch.cdist(cube, a, p=1); torch.cdist(a, b, p=3); torch.cdist(a, b, p=inf); a.sum_to_size(1, 4)
    a.trace(); ints.trace()
    """),
]

SHAPING = lines("""
    a.view(2, -1); a.view(a.shape); a.view_as(tall); strided.view(3, 2, 2); scalar.view(1, 1)
    a.reshape(-1); strided.reshape(-1); empty.reshape(2, 0); a.reshape_as(tall); cube.flatten()
    cube.flatten(1); row.flatten(); scalar.flatten(); strided.flatten(); a.unflatten(1, (2, -1))
    column.squeeze(); column.squeeze(1); column.squeeze(0); column[None].squeeze((0, -1))
    scalar.squeeze(0); a.unsqueeze(-1); scalar.unsqueeze(0); a.t(); row.t(); scalar.t(); a.T
    cube.mT; cube.transpose(0, -1); cube.permute(2, 0, 1); cube.permute((-1, 1, 0))
    cube.movedim(0, 2); cube.movedim((0, 1), (2, 0)); column.expand(2, -1, 4); scalar.expand(2, 3)
    strided.expand(2, 3, 4); row.expand_as(a); row.broadcast_to((2, 4)); column.expand(3, 0)
    torch.broadcast_tensors(column, row); a.as_strided((2, 2), (1, 2), 3)
    a[1:].as_strided((3, 3), (1, 1)); a.select(1, -1); a.narrow(1, 1, 2); a.narrow(0, -2, 2)
    a.unbind(); cube.unbind(-1); a.split(3, 1); a.split([1, 2]); a.chunk(3, -1); a.chunk(2)
    empty.chunk(2); empty.split(2); a.diagonal(); a.diagonal(1); cube.diagonal(-1, 2, 0)
    a.diagonal(9); row.diag(); row.diag(-1); a.diag_embed(); a.diag_embed(1, 2, 0); a.tril()
    cube.triu(1); a.tril(-1); mask.triu(); torch.cat([a, b]); torch.cat([a, column, a], -1)
    torch.cat([a, empty]); torch.cat([a, ints]); torch.cat([row[:0], a]); torch.stack([a, b], 1)
    torch.stack([scalar, scalar]); torch.stack((a, A), -1); a.repeat(2, 1, 2); scalar.repeat(2)
    a.repeat(0, 1); a.tile(2); a.tile((2, 1, 2)); a.flip(0); cube.flip((0, -1)); a.roll(1)
    a.roll(-1, 1); cube.roll((1, 2), (0, 2)); a.repeat_interleave(index, 0)
    a[0:3, :9]; strided.reshape(3, 2, 2)
    torch.repeat_interleave(index); a[1]; a[-1, 2]; a[1:]; a[:, 1:3]; a[::2, -3:]; a[..., 0]
    a[None]; a[:, None, 1]; a[...]; a[5:]; a[index]; a[:, index]; a[index, labels]; a[mask]
    a[:, mask[0]]; a[[0, 2]]; a[order, -1]; cube[1, :, index]; cube[[0, 1], :, [3, 0]]
    cube[:, mask]; cube[..., index]; a[index[0]]; a[[True, False, True]]; a[[]]
    cube[None, ..., None, index]; a[index[:, None], index]; scalar[None]; a[index[1] : index[0]]
    a.masked_select(mask); row.masked_select(mask); a.gather(0, order); a.gather(1, order[:, :2])
    scalar.gather(0, index[1]); a.index_select(1, index); a.index_select(0, index[0])
    a.index_add(0, index, b); a.index_add(-1, index, square, alpha=2)
    a.scatter(1, labels[:, None], column); a.scatter(0, order, 2.0); a.scatter_add(0, order, b[:2])
    a.index_put((labels[::2],), row); a.index_put((index,), b, accumulate=True); F.one_hot(order)
    F.one_hot(index, 5)
""")

PRODUCTS = lines("""
    a.mm(tall); a.mm(b.t()); empty.mm(tall); empty.t().mm(empty); cube.bmm(batch); a.mv(row)
    row.dot(a[0]); row.outer(vec); square.addmm(a, tall); vec.addmm(a, tall, beta=2, alpha=0.5)
    a @ tall; a @ row; row @ row; cube @ tall; cube @ row; cube @ batch; heads @ batch
    ints @ ints.t(); strided @ tall; linalg.cross(square, tall[:3]); linalg.cross(a, column, dim=0)
    linalg.inv(squares); linalg.det(squares); linalg.slogdet(squares); linalg.solve(square, vec)
    linalg.solve(squares, a); linalg.solve(squares, tall[:2]); linalg.cholesky(spd)
    linalg.cholesky(spd, upper=True); linalg.eigh(spd)[0]; linalg.eigh(spd)[1].abs()
    linalg.eigvalsh(spd); linalg.qr(tall); linalg.qr(a); linalg.qr(squares, "complete")
    linalg.svd(cube)[1]; linalg.svdvals(a); linalg.svd(tall, False)[0].abs()
    linalg.svd(a, False)[2].abs(); linalg.svd(square)[0].abs(); linalg.svd(a)[0].abs()
    linalg.norm(cube); linalg.norm(row, 3); linalg.norm(a, dim=1, keepdim=True)
    linalg.norm(a, "fro"); linalg.norm(a, "nuc"); linalg.norm(a, 1); linalg.norm(a, -inf)
    linalg.norm(a, 2); linalg.vector_norm(cube, 3, (0, 2)); linalg.vector_norm(a)
    linalg.matrix_norm(cube)
""")

FUNCTIONAL = [
    *(
        f"F.{name}({input})"
        for name in lines(
            "relu; relu6; leaky_relu; elu; gelu; silu; softplus; logsigmoid; hardtanh"
        )
        for input in ("strided", "scalar", "empty")
    ),
    *(
        f"F.{name}(unit, positive / 3, reduction={reduction!r})"
        for name in lines("""
        mse_loss; l1_loss; smooth_l1_loss; huber_loss; binary_cross_entropy
        binary_cross_entropy_with_logits
        """)
        for reduction in ("mean", "sum", "none")
    ),
    *(
        f"F.{name}({args}, reduction={reduction!r})"
        for name in ("nll_loss", "cross_entropy")
        for args in ("a, labels", "a, labels, WEIGHTS, ignore_index=3", "images, pixels, WEIGHTS")
        for reduction in ("mean", "sum", "none")
    ),
    *lines("""
    F.leaky_relu(a, 0.2); F.elu(a, 0.5); F.gelu(a, approximate="tanh"); F.softplus(a, 2, 1)
    F.relu(a * 1, inplace=True); F.leaky_relu(a * 1, 0.2, True); F.elu(a * 1, inplace=True)
    F.silu(a * 1, inplace=True); F.softmax(a, 0); F.log_softmax(a, dim=-1); F.sigmoid(a); F.tanh(a)
    F.dropout(a, 0.5, training=False); F.dropout(a, 0.0); F.dropout(a, 1.0); F.linear(a, b, vec)
    F.linear(a, b); F.linear(cube, a, vec); F.linear(cube, a); F.linear(row, a, vec)
    F.embedding(order, a); F.embedding(order, a, padding_idx=-1)
    F.embedding(index, a, scale_grad_by_freq=True); F.embedding(index, a * 1, max_norm=1.0)
    F.pad(a, (1, 2)); F.pad(cube, (1, -1, 0, 2), value=3.0); F.conv1d(signal, taps, groups=2)
    F.conv1d(signal, taps[:4], row, 2, 1, 2, 2); F.conv2d(images, filters)
    F.conv2d(images, filters, row, (2, 1), (1, 0)); F.conv2d(images, halves, dilation=2, groups=2)
    F.conv2d(images[0], filters); F.conv2d(images[:0], filters)
    F.conv_transpose2d(images, filters, row); F.conv_transpose2d(images, halves, None, 2, 1, 1, 2)
    F.max_pool2d(images, 2); F.max_pool2d(images, 3, 2, 1, ceil_mode=True)
    F.max_pool2d(images[0], (2, 1), dilation=2); F.max_pool2d(images, 2, return_indices=True)
    F.avg_pool2d(images, 2); F.avg_pool2d(images, 3, 2, 1, True)
    F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    F.avg_pool2d(cube, 2, divisor_override=3); F.adaptive_avg_pool2d(images, 1)
    F.adaptive_avg_pool2d(images, (3, 4)); F.adaptive_avg_pool2d(cube, (None, 7))
    F.layer_norm(cube, (4,), row, a[0]); F.layer_norm(cube, (3, 4))
    F.layer_norm(strided, (4,), row, eps=0.1); F.group_norm(images, 2, row, a[0])
    F.group_norm(a, 1); F.batch_norm(images, None, None, row, a[0], True)
    F.batch_norm(a, MEANS, WEIGHTS, row, b[0]); F.batch_norm(signal, MEANS, WEIGHTS); F.normalize(a)
    F.normalize(cube, 1, -1); F.cosine_similarity(a, b); F.cosine_similarity(cube, row, -1)
    F.mse_loss(a, row); F.smooth_l1_loss(a, b, beta=0.5); F.smooth_l1_loss(a, b, beta=0)
    F.huber_loss(a, b, delta=0.4); F.l1_loss(a, b, weight=unit); F.huber_loss(a, b, weight=unit)
    F.kl_div(a, unit, reduction="batchmean"); F.kl_div(a, b, reduction="none", log_target=True)
    F.kl_div(a, unit); F.binary_cross_entropy(unit, A.sigmoid(), WEIGHTS)
    F.binary_cross_entropy_with_logits(a, unit, WEIGHTS, pos_weight=MEANS.abs())
    F.cross_entropy(row, labels[0]); F.cross_entropy(a, labels, label_smoothing=0.1)
    F.cross_entropy(a, labels, WEIGHTS, ignore_index=0, label_smoothing=0.2)
    F.cross_entropy(images, pixels, label_smoothing=0.1, reduction="none")
    """),
]

# Built from other nodes than in PyTorch, so only values and derivatives are compared.
COMPOSED = lines("""
    vec.addmv(a, row, beta=2); squares.baddbmm(cube, batch, alpha=2); a.diff(); a.diff(2, 0)
    a.dist(b, 3); torch.std_mean(a, 1, keepdim=True); strided.ravel(); a.take(order)
    a.take_along_dim(order[:1], 0); a.index_fill(1, index, 2.0)
    (a * 1).index_fill_(0, index, scalar); a.index_copy(1, labels, square)
    (a * 1).masked_scatter_(mask, b); a.unfold(1, 2, 1); torch.hstack([a, column])
    torch.vstack([a, row]); torch.meshgrid(row, vec, indexing="xy"); index.bincount(minlength=4)
    ints.unique(True, True, True); square.det(); square.inverse(); a[[[0, 1], [1, 2]]]
    F.relu_(a * 1); F.elu_(a * 1); F.leaky_relu_(a * 1); a.repeat_interleave(2)
    a.repeat_interleave(2, -1); a.diag(1); a.round(decimals=1); a[True]; a[False]; vec @ a
    row @ batch; a @ batch; a.clamp_min(row); a.clamp_max(row); a.norm("nuc"); 2 % A
    a.div(b, rounding_mode="trunc"); torch.xlogy(2, unit); a.xlogy(2)
    linalg.solve(square, tall, left=False); linalg.norm(cube, -2, (2, 0), True)
    F.conv2d(images, filters, padding="same"); F.pad(signal, (2, 1), "reflect")
    F.pad(images, (1, 2, 3, 0), "replicate"); F.pad(signal, (2, -1), "circular")
    F.batch_norm(images, MEANS, WEIGHTS, training=True, momentum=0.3).add(MEANS[0] + WEIGHTS[0])
    F.scaled_dot_product_attention(cube, a, b)
    F.scaled_dot_product_attention(cube, a, b, is_causal=True)
    F.scaled_dot_product_attention(cube, a, b, square, scale=0.3)
    F.scaled_dot_product_attention(heads, cube[:, None], cube[:, None], enable_gqa=True)
    torch.einsum("ij,jk->ik", a, tall); torch.einsum("ij,kj", a, b); torch.einsum("ii", square)
    torch.einsum("bii->bi", squares); torch.einsum("...ij,...jk->...ik", heads, batch)
    torch.einsum("i,j", row, vec); torch.einsum("ij,jk,k->", a, tall, vec)
    torch.einsum("ij,ij->i", a, column); torch.einsum("ijk->kj", [cube])
    F.conv_transpose2d(images, filters, output_padding=1, dilation=2); F.mse_loss(a, b, weight=unit)
    F.cross_entropy(a, unit); F.cross_entropy(a, unit, WEIGHTS, label_smoothing=0.1)
    F.nll_loss(signal, pixels.flatten(1)[:, :7]); torch.einsum(",i->i", scalar, row)
    A.scatter(0, order, 2.0, reduce="add")
    torch.einsum("...j->j", cube); square.addbmm(cube, batch, beta=2); a.addr(vec, row, alpha=2)
    torch.tensordot(cube, a); torch.tensordot(cube, batch, ([2, 0], [1, 0])); a.exp2(); a.fliplr()
    a.flipud(); a.fmod(0.3); a.fmod(row); ints.fmod(3); (a * 3).frac(); a.tensor_split(3, -1)
    a.tensor_split([1, 9]); a.split_with_sizes([1, 2]); a.add(2, b); (a * 1).addcmul_(0.5, b, c)
    (a * 1).as_strided_((2, 2), (1, 2)); cube.mH; a.real; a.conj(); a.arctan(); scalar.topk(0)
    torch.empty_strided((2, 3), (1, 2)).stride(); torch.where(mask.byte(), a, b)
    F.mse_loss(a, b, False); F.l1_loss(a, b, reduce=False)
    F.cross_entropy(a, labels, None, False, 3)
""")

COMPOSED += lines("""
    a.angle(); torch.real(a); a.conj_physical(); a.resolve_conj(); a.resolve_neg(); a.positive()
    torch.rsub(a, row, alpha=2); torch.fill(a, 2); a.deg2rad(); a.rad2deg(); a.copysign(row)
    a.signbit(); ties.detach().heaviside(A); a.nextafter(b); positive.float_power(b); holes.fmax(a)
    holes.fmin(a); a.frexp(); a.ldexp(b); a.logaddexp2(row); a.sinc(); (a / 1000).sinc()
    unit.erfinv(); a.i0(); positive.mvlgamma(3); positive.polygamma(2); torch.polygamma(1, positive)
    torch.special.erfcx(a); torch.special.ndtr(a); torch.special.log_ndtr(a)
    torch.special.ndtri(unit); torch.special.entr(unit); torch.special.xlog1py(a, unit)
    torch.special.i0e(a); torch.special.i1(a); torch.special.i1e(a); torch.special.expit(a)
    torch.atleast_1d(scalar); torch.atleast_2d(row, a); torch.atleast_3d([row, a])
    torch.column_stack([vec, a]); torch.dstack([a, b]); a.hsplit(2); a.vsplit([1]); cube.dsplit(2)
    torch.block_diag(a, row, scalar); a.diagflat(1); a.rot90(); cube.rot90(3, (2, 0))
    torch.cartesian_prod(row, vec); torch.combinations(row, 3, True); a.inner(cube); row.vdot(row)
    a.contiguous().kron(row); square.cross(square.exp(), 1); torch.alias_copy(a)
    torch.as_strided_copy(a, (2, 2), (1, 2)); torch.diagonal_copy(a); torch.expand_copy(row, (2, 4))
    a.narrow_copy(1, 1, 2); torch.permute_copy(a, (1, 0)); torch.select_copy(a, 1, 1)
    torch.split_with_sizes_copy(a, [1, 2]); torch.squeeze_copy(column); torch.t_copy(a)
    torch.transpose_copy(a, 0, 1); torch.unbind_copy(a); torch.unfold_copy(a, 1, 2, 1)
    torch.unsqueeze_copy(a, 0); torch.view_copy(a, (2, 6)); a.unsafe_chunk(2); a.unsafe_split(2, 1)
    a.select_scatter(row, 0, 1); a.slice_scatter(b[:, :2], 1, 1, None, 2)
    a.diagonal_scatter(vec, 1); A.as_strided_scatter(vec, (3,), (2,), 1); a.aminmax()
    a.aminmax(dim=1, keepdim=True); a.msort(); a.kthvalue(2); holes.nanmedian()
    holes[::2].nanmedian(1); ints.mode(); ties.mode(1, True)[0]; ties.cummax(1); a.cummin(0)
    a.quantile(0.3); a.quantile(unit[0], 1, True); holes[::2].nanquantile(0.4, 1)
    a.quantile(0.4, 0, interpolation="nearest"); a.logcumsumexp(1); (a * 900).logcumsumexp(0)
    ints.argwhere(); torch.isin(ints, index); torch.searchsorted(A.sort()[0], A, right=True)
    torch.bucketize(A, WEIGHTS.sort()[0]); A.histc(4); ints.unique_consecutive(True, True)
    torch.tril_indices(3, 4, -1); torch.triu_indices(3, 4); torch.logspace(0, 2, 3)
    a.scatter_reduce(0, order, b[:2], "mean"); a.scatter_reduce(0, order, b[:2], "prod")
    a.scatter_reduce(0, order, b[:2], "amax")
    a.scatter_reduce(1, order, b[:2], "amin", include_self=False)
    ints.scatter_reduce(0, order, ints, "mean")
    a.index_reduce(0, index, b, "prod", include_self=False); a.put(index, vec, True)
    torch.trapezoid(a); torch.trapezoid(a, vec, dim=0); torch.cumulative_trapezoid(a, dx=2)
    torch.gradient(a); torch.gradient(a, spacing=[WEIGHTS.cumsum(0)], dim=[1], edge_order=2)
    a.renorm(2, 0, 1.5); a.cov(); a.cov(fweights=order[0], aweights=WEIGHTS); a.corrcoef()
    a.diff(1, 1, column, b); a.tensor_split(index[1:]); scalar.unfold(0, 1, 1)
    torch.tensordot(a, column, ([1], [1])); a.take_along_dim(-order, 0)
""")

COMPOSED += lines("""
    linalg.solve_triangular(squares, a, upper=True)
    linalg.solve_triangular(square, tall, upper=False, left=False, unitriangular=True)
    a.cholesky_solve(linalg.cholesky(spd)); linalg.cholesky(spd).cholesky_inverse()
    a.triangular_solve(square)[0]; linalg.lu(tall); linalg.lu(cube); linalg.lu_factor(squares)
    linalg.lu_factor_ex(square); torch.lu_unpack(*torch.lu(square))
    linalg.lu_solve(*linalg.lu_factor(square), tall, left=False); a.lu_solve(*square.lu())
    linalg.pinv(cube); linalg.pinv(tall @ square[:, :2] @ a[:2]); tall.pinverse()
    linalg.matrix_rank(singular); linalg.lstsq(tall, row)[0]
    linalg.lstsq(tall, batch[0], driver="gelsd")[:3]; linalg.cond(squares); linalg.cond(A[:, :3], 1)
    linalg.cholesky_ex(spd); linalg.cholesky_ex(-spd).info; linalg.inv_ex(squares)
    linalg.inv_ex(singular).info; linalg.solve_ex(square, vec); square.matrix_power(5)
    linalg.matrix_power(squares, -2); squares.matrix_exp(); linalg.multi_dot([vec, a, tall])
    linalg.vecdot(a, row); linalg.vander(a); linalg.diagonal(cube)
    linalg.householder_product(tall, vec); linalg.tensorinv(square[None])
    linalg.tensorsolve(square[:, None], vec); spd.cholesky(); tall.qr(); a.svd()[2].abs()
    spd.logdet(); tall.ormqr(vec, batch[0]); tall.ormqr(vec, a, False, True)
""")

COMPOSED += lines("""
    F.selu(a); F.selu(a * 1, True); F.celu(a, 0.5); F.celu(a * 1, 2, True); F.mish(a)
    F.hardsigmoid(a * 3); F.hardswish(a * 3, True); F.threshold(a, 0.1, 2); F.prelu(images, row)
    F.rrelu(a); F.glu(a); F.hardshrink(a); F.softshrink(a); F.softsign(a); F.tanhshrink(a)
    F.softmin(a, 1); F.bilinear(square, a, cube, row[:2])
    F.conv3d(images[None], halves[:, :, None], row, padding=1)
    F.conv_transpose1d(signal, taps[:4], None, 2, 1, 1)
    F.conv_transpose3d(images, halves[:2, None], stride=(1, 2, 1))
    F.max_pool1d(signal, 3, 2, 1, return_indices=True); F.max_pool3d(images, 2, ceil_mode=True)
    F.avg_pool1d(signal, 3, 2, 1, True, False); F.avg_pool3d(images, (2, 3, 2), padding=1)
    F.lp_pool1d(signal, 2, 3); F.lp_pool2d(images.abs(), 3, 2); F.lp_pool3d(images, 2, 2)
    F.adaptive_avg_pool1d(signal, 3); F.adaptive_avg_pool3d(images, (3, None, 4))
    F.adaptive_max_pool1d(signal, 3); F.adaptive_max_pool2d(images, (3, 4), True)
    F.adaptive_max_pool2d(ties[None], 2, True); F.adaptive_max_pool3d(images, 3)
    F.max_unpool1d(*F.max_pool1d(signal, 2, return_indices=True), 2, output_size=[7])
    F.max_unpool2d(*F.max_pool2d(heads[:, :, :2], 2, return_indices=True), 2)
    F.max_unpool3d(*F.max_pool3d(images[:, :, :4], 2, return_indices=True), 2)
    F.interpolate(images, scale_factor=1.7); F.interpolate(signal, 4, mode="nearest-exact")
    F.interpolate(signal, 9, mode="linear")
    F.interpolate(images, (3, 9), mode="bilinear", align_corners=True)
    F.interpolate(images, scale_factor=(0.7, 2), mode="bicubic")
    F.interpolate(images, scale_factor=1.1, mode="bilinear")
    F.interpolate(images[None], 3, mode="trilinear"); F.interpolate(images, 3, mode="area")
    F.interpolate(images, (2, 9), mode="bilinear", antialias=True)
    F.interpolate(images, scale_factor=0.6, mode="bicubic", antialias=True); F.upsample(images, 7)
    F.upsample_nearest(images, 7); F.upsample_bilinear(images, 7)
    F.affine_grid(taps[:2], (2, 1, 3, 4)); F.affine_grid(cube, (2, 1, 2, 3, 2), True)
    F.grid_sample(images, heads[..., :2])
    F.grid_sample(images, heads[..., :2], "bicubic", "reflection")
    F.grid_sample(images, heads[..., :2], "nearest", "border", True)
    F.grid_sample(images[:, None], heads[:, None, ..., :3], padding_mode="reflection")
    torch.grid_sampler(images, heads[..., :2], 0, 1, False)
    F.pixel_shuffle(images, 2); F.pixel_unshuffle(images[:, :, :4], 2); F.channel_shuffle(images, 2)
    F.unfold(images, (2, 3), 1, 1, 2); F.fold(cube.mT, (2, 4), 2)
    torch.constant_pad_nd(a, (1, 0), 2); F.instance_norm(images, weight=row, bias=a[0])
    F.instance_norm(images, MEANS, WEIGHTS).add(MEANS[0] + WEIGHTS[0])
    F.instance_norm(signal, MEANS, WEIGHTS, use_input_stats=False); F.rms_norm(cube, (4,), row)
    F.local_response_norm(images, 2, 0.5); F.embedding_bag(order, a)
    F.embedding_bag(order[0], a, index[1:], mode="max", padding_idx=0)
    F.embedding_bag(order, a, mode="sum", per_sample_weights=b[:2]); F.pairwise_distance(a, b, 3)
    F.pdist(a); F.soft_margin_loss(a, A.sign()); F.multilabel_soft_margin_loss(a, unit, WEIGHTS)
    F.margin_ranking_loss(a, b, A.sign(), 0.3); F.hinge_embedding_loss(a, A.sign())
    F.cosine_embedding_loss(a, b, A[:, 1].sign(), -0.5); F.triplet_margin_loss(a, b, c, swap=True)
    F.triplet_margin_with_distance_loss(a, b, c, distance_function=F.cosine_similarity)
    F.multi_margin_loss(a, labels, 2, weight=WEIGHTS)
    F.multilabel_margin_loss(a[:2], order - 1, reduction="none")
    F.poisson_nll_loss(a, positive, full=True); F.gaussian_nll_loss(a, b, unit, eps=0.3)
    F.ctc_loss(images[0].log_softmax(2)[:, :2], order[:, :2] + 1, (4, 3), (2, 1))
    F.ctc_loss(images[0].log_softmax(2)[:, :2], index * 0 + 1, (2, 3), (2, 1), 0, "sum", True)
""")

# Ops that make or need complex tensors. `Z` stands for a complex tensor with gradients.
COMPLEX = [
    each.replace("Z", "torch.complex(a, b)")
    for each in lines("""
    Z; torch.polar(a, row); torch.view_as_real(Z); torch.view_as_complex(images[..., :2]); Z.real
    Z.imag; torch.imag(Z); Z.abs(); Z.angle(); Z.sgn(); a.sgn(); Z.conj() * 1; Z.conj_physical()
    Z.H * 1; Z.mH * 1; Z.adjoint() * 1; Z.isreal(); a.is_conj(); a * 2j; 1j - a; 2j / Z; a / Z
    Z / row; Z**row; positive**Z; (1 + 1j) ** a; a**0.5j; Z.add(a, alpha=2j); Z.lerp(Z * Z, 0.3j)
    Z.addcmul(a, Z, value=1j); torch.cat([a, Z]); torch.where(mask, A, Z); torch.where(mask, a, 1j)
    a.cdouble(); Z.double(); Z.bool(); Z.clone().copy_(a); (a * 1).copy_(Z); Z.masked_fill(mask, 2j)
    torch.complex(zeros, zeros).abs(); complex(Z[0, 0])
    linalg.eigvals(squares); linalg.eig(square)[0]; linalg.eig(squares)[1].abs()
    linalg.eig(Z[:, :3])[1].abs(); torch.tensor([1, 2j]); torch.full((2,), 1j)
    torch.linspace(0, 1j, 3); torch.logspace(1j, 1, 3); torch.zeros(2, dtype=complex)
    torch.fft.fftshift(a); torch.fft.ifftshift(a, 0); torch.fft.fftfreq(5); torch.fft.rfftfreq(6, 2)
    torch.hann_window(6); torch.hamming_window(5, False); torch.blackman_window(6)
    torch.bartlett_window(5); torch.kaiser_window(6, True, 3); torch.hann_window(1)
    torch.hann_window(0); torch.fft.fftfreq(0)
    signal[0].stft(4, window=row, return_complex=True)
    torch.stft(signal[0, 0], 6, 2, 3, vec, normalized=True, return_complex=False)
    signal[0].stft(6, 2, 4, row, False, onesided=False, return_complex=True, align_to_window=True)
    Z.stft(3, 1, pad_mode="constant"); Z.istft(4, 2, window=WEIGHTS); torch.istft(Z, 5, 2, length=9)
    Z.istft(4, 1, 3, WEIGHTS[:3], normalized=True, length=4)
    Z.istft(3, 2, center=False, return_complex=True); Z.istft(3, 1, onesided=False)
    """)
]
COMPLEX += [
    f"torch.fft.{name}{dims}({input}{arguments})"
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for input in ["a", *([] if name in ("rfft", "ihfft") else ["torch.complex(a, b)"])]
    for dims, arguments in [
        ("", ""),
        ("", ", 5, 0, 'ortho'"),
        ("2", ", (2, 7), norm='forward'"),
        ("n", ", dim=(1, 0)"),
    ]
]

FACTORIES = lines("""
    torch.tensor([1, 2]); torch.tensor([[1.5], [2]]); torch.tensor([True]); torch.tensor([])
    torch.tensor(3); torch.tensor([True, 2]); torch.tensor([scalar, 1]); torch.tensor(range(3))
    torch.tensor(A.numpy()); torch.tensor([A.numpy()[0, 0], 1.0])
    torch.tensor([1.7], dtype=torch.int32); torch.tensor(a); torch.Tensor([1, 2])
    torch.Tensor(2, 3).shape; torch.Tensor(); torch.LongTensor([1]); torch.as_tensor([1.0])
    torch.as_tensor(a); torch.as_tensor(a, dtype=torch.float32); torch.from_numpy(ints.numpy())
    torch.zeros(2, 3); torch.zeros(()); torch.ones((2,), dtype=torch.bool)
    torch.ones(size=[2], dtype=float, device="cpu"); torch.empty(0, 2); torch.full((2,), 3)
    torch.full((2,), 0.5); torch.full((), True); torch.eye(2); torch.eye(2, 3, dtype=torch.long)
    torch.arange(4); torch.arange(1, 2, 0.25); torch.arange(5, 0, -2); torch.arange(3.0)
    torch.arange(0); torch.linspace(0, 1, 5); torch.linspace(2, 3, 1); torch.zeros_like(a)
    torch.ones_like(ints); torch.empty_like(empty); torch.full_like(ints, 2.5)
    torch.zeros_like(a, dtype=torch.half); a.new_zeros(2); ints.new_ones((1, 2))
    a.new_full((2,), 3); a.new_tensor([1]); a.new_empty(0); a.new([1, 2])
    torch.ones(2, requires_grad=True).requires_grad; (a * 1).copy_(row); (a * 1).fill_(2)
    (a * 1).fill_(scalar); (a * 1).zero_(); A.copy_(b); ints.copy_(A); A.fill_diagonal_(5)
    A.t().repeat(2, 1).fill_diagonal_(5, wrap=True)
""")

REFUSED = lines("""
    a + vec; A.__setitem__(mask, tall); row.addmm(a, tall, beta=0); empty.norm(-1)
    F.binary_cross_entropy(unit[0], unit[1], A); F.pad(signal, (-4, -4), "replicate"); a.add_(1)
    a[0].mul_(2); A[0].add_(A); ints.add_(0.5); ints.div_(2); ints.add(1, alpha=0.5); mask - mask
    -mask; ~a; a & b; ints**-1; ints // 0; a + "1"; a + [1]; torch.exp(1.0); ints.mean(); ints.var()
    ints.norm(); ints.softmax(0); a.sum(2); a.sum((0, 0)); a.softmax(-3); empty.max(); empty.max(0)
    empty.amax(0); empty.argmax(); a.topk(5); a.view(5); a.view(-1, -1); strided.view(-1)
    empty.view(-1, 0); a.flatten(1, 0); a.unflatten(1, (3, 2)); a.unsqueeze(3); cube.t(); row.mT
    a.permute(0); a.permute(0, 0); a.transpose(0, 2); a.expand(2, 4); a.expand(4)
    a.as_strided((9, 9), (1, 1)); a.narrow(0, 2, 2); a.select(0, 3); a.split([1, 1]); a.chunk(0)
    scalar.unbind(); a.diagonal(0, 1, 1); cube.diag(); row.tril(); cube.trace()
    torch.cat([a, tall]); torch.cat([]); torch.cat([scalar, scalar]); torch.stack([a, tall])
    torch.stack(a); a.repeat(2); a.repeat_interleave(labels, 1); a.roll((1, 1), 0); a[3]; a[0, 0, 0]
    a[::-1]; a[1.0]; a[a]; a[labels]; a[mask[0]]; scalar[0]; a.gather(0, index)
    a.gather(0, order + 2); a.gather(0, A); a.index_select(0, labels); a.scatter(0, order, ints)
    a.masked_fill(ints, 0); a.masked_fill(mask, row); a.half().masked_fill(mask, -1e9)
    torch.where(a, a, b); a.clamp(); a @ b; a @ tall.float(); a @ scalar; a.mm(row); a.bmm(tall)
    a.mv(vec); row.dot(vec); a.outer(b); torch.einsum("ij,jk", a, b); torch.einsum("i", a)
    torch.einsum("ij->k", a); linalg.inv(a); linalg.inv(singular); linalg.cholesky(-spd)
    linalg.solve(singular, vec); linalg.svd(holes); linalg.det(ints[:, :3]); a.item(); float(a)
    bool(a); len(scalar); list(scalar); a.numpy(); ints.requires_grad_(); torch.zeros(-1)
    torch.tensor([[1], [1, 2]]); torch.tensor("a"); torch.tensor(None)
    torch.tensor([1], requires_grad=True); torch.arange(0, 1, -1); torch.rand(2, dtype=torch.long)
    torch.from_numpy([1]); torch.add(a, b, out=A); torch.zeros(2, foo=1); A[0].expand(2, 4).add_(1)
    A.view(-1)[1:].copy_(A.view(-1)[:-1]); A.copy_(vec); A.fill_(row); a.size(2); F.linear(a, tall)
    F.embedding(labels, a); F.embedding(A, a); F.conv2d(images, halves); F.conv2d(a, filters)
    F.conv2d(images[..., :2, :2], filters); F.max_pool2d(images, 2, padding=2)
    F.layer_norm(a, (3,)); F.group_norm(a, 3); F.batch_norm(a[:1], None, None, training=True)
    F.dropout(a, 2); F.mse_loss(a, b, reduction="all"); F.mse_loss(a, tall)
    F.binary_cross_entropy(a, unit); F.binary_cross_entropy(unit, row)
    F.cross_entropy(a, labels + 1); F.cross_entropy(a, labels[:2]); F.cross_entropy(a, vec)
    F.one_hot(index, 2); F.pad(a, (1,)); F.gelu(a, approximate="x"); +mask; a.permute(2, 0, 1)
    F.kl_div(ints, unit); F.nll_loss(ints, labels); torch.tensordot(a, b, 1); a.tensor_split(0)
    A.__setitem__(index, scalar.float())
    F.binary_cross_entropy_with_logits(ints, unit); F.binary_cross_entropy(scalar, A, WEIGHTS)
    a.hsplit(3); row.vsplit(2); a.rot90(1, (0, 0)); torch.combinations(a); a.inner(tall)
    a.kthvalue(5); a.quantile(2); ints.quantile(0.5); a.select_scatter(vec, 0, 0)
    a.scatter_reduce(0, order, b, "median"); torch.trapezoid(a, vec); a.renorm(0, 0, 1); cube.cov()
    linalg.solve_triangular(square, tall, upper=True); linalg.lu_factor(square * 0)
    a.matrix_power(2); linalg.multi_dot([a]); linalg.inv_ex(singular, check_errors=True)
    ints.deg2rad_(); a.fmod_(2); F.glu(square); F.prelu(a, vec); F.softshrink(a, -1)
    F.interpolate(images); F.interpolate(images, 3, mode="linear")
    F.interpolate(images, 3, align_corners=True); F.interpolate(images, (1, 2, 3))
    F.grid_sample(images, images); F.pixel_shuffle(images, 3); F.fold(cube, 3, 2)
    F.max_pool3d(cube, 2); F.instance_norm(a[..., None]); F.rms_norm(a, (3,))
    F.gaussian_nll_loss(a, b, -unit); F.embedding_bag(index, a); F.multi_margin_loss(a, labels, 3)
    F.ctc_loss(cube, order, (2, 2), (1, 1)); F.pdist(a, -1); a.isclose(b, -1)
    F.cosine_similarity(a, b, eps=-1); F.batch_norm(a, MEANS, WEIGHTS, eps=-1); a.imag; a < 1j
    a.clamp(1j); a.add(b, alpha=1j); A.mul_(1j); A.fill_(1j); float(scalar * 1j); a[index * 1j]
    torch.view_as_real(a); torch.view_as_complex(a); torch.view_as_complex(a[:2].t())
    torch.complex(a, ints); torch.polar(a.half(), a.half()); (scalar * 1j).backward()
    (a * 1j).backward(a); torch.fft.rfft(a * 1j); torch.fft.fft(a, 0); torch.fft.fft(a, norm="x")
    torch.fft.fft(a.half()); torch.fft.fftn(a, dim=(0, 0)); torch.fft.fft(scalar); row.stft(2, 1)
    row.stft(8, center=False, return_complex=True); a.istft(4); (a * 1j).istft(8); linalg.eig(a)
    (a * 1j).istft(4, 4, window=WEIGHTS * 0); linalg.eig(square)[1].sum().imag.backward()
    (A * 1j).abs_(); A.__setitem__(mask, scalar.detach() * 1j)
    torch.autograd.functional.jacobian(torch.fft.fft, row)
    torch.hann_window(-1); torch.linspace(0, 1j, 3, dtype=torch.float32)
    torch.func.jacrev(torch.exp)(row * 1j); torch.func.jacfwd(torch.exp)(row * 1j)
""")

# With one seed, these draw the same numbers on both engines.
RANDOM = lines("""
    F.dropout1d(signal); F.dropout2d(images, 0.3); F.dropout3d(images)
    F.alpha_dropout(a, 0.3, True); F.feature_alpha_dropout(images, 0.3, True)
    F.gumbel_softmax(a, 0.5); F.gumbel_softmax(a, hard=True)
""")
