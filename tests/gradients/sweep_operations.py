"""Each framework's common differentiable operations, as expressions.

`x` and `y` are 3 by 4 matrices with values between 0.2 and 0.9. `m` is the framework and `F` its neural
functions. `square`, `image` and `spd` make a 3 by 3 matrix, a 1 by 2 by 3 by 2 image and a positive definite
matrix of their argument. `c` is a constant like `x`, and `i` holds three indices below 3.
"""

_EVERYWHERE = """
    x + y; x - y; x * y; x / y; x ** y; -x; x ** 3; 2 ** x; 1 / x
    x % 0.17; x * y[0]; x / y[:, :1]; x[1:, ::2]
    abs(x - 0.5); m.exp(x); m.sqrt(x); m.square(x); m.sin(x); m.cos(x); m.tan(x); m.sinh(x); m.cosh(x)
    m.tanh(x); m.asin(x); m.acos(x); m.atan(x); m.asinh(x); m.acosh(x + 1); m.atanh(x); m.atan2(x, y)
    m.maximum(x, y); m.minimum(x, y); m.where(x > 0.5, x * x, y); m.reshape(x, (2, 6)); m.tile(x, (2, 1))
    m.stack([x, y]); m.concat([x, y], **AXIS); m.roll(x, 1, 1)
    m.squeeze(x[None]); m.broadcast_to(x, (2, 3, 4))
    square(x) @ y; m.einsum("ij,kj->ik", x, y); m.tensordot(square(x), y, 1); m.linalg.inv(spd(x))
    m.linalg.det(spd(x)); m.linalg.cholesky(spd(x)); m.linalg.solve(spd(x), y); m.linalg.eigvalsh(spd(x))
    m.linalg.norm(x); m.linalg.slogdet(spd(x))[1]; m.linalg.qr(spd(x))[1]; m.linalg.pinv(x)
    F.relu(x - 0.5); F.relu6(x * 9); F.elu(x - 0.5); F.selu(x - 0.5); F.gelu(x - 0.5); F.silu(x); F.sigmoid(x)
    F.softplus(x); F.leaky_relu(x - 0.5); F.softmax(x, -1); F.log_softmax(x, -1)
"""
_LIKE_NUMPY = """
    m.log(x); m.log2(x); m.log10(x); m.log1p(x); m.expm1(x); m.reciprocal(x); m.logaddexp(x, y); m.hypot(x, y)
    x.sum(); x.sum(1); x.mean(0); x.prod(1); x.max(); x.min(); m.amax(x, 1); m.amin(x, 0); x.std(1); x.var(0)
    x.cumsum(1); m.cumprod(x, 1); m.clip(x, 0.4, 0.7); x.T; m.flip(x, [1]); m.tril(x); m.triu(x); m.trace(x)
    m.diag(x[0]); m.diagonal(x); m.outer(x[0], y[1]); m.dot(x[0], y[1]); m.kron(x, y); m.diff(x); x[i]
    m.moveaxis(image(x), 1, 3); m.fmax(x, y); m.sinc(x); m.linalg.matrix_power(square(x), 3); F.celu(x - 0.5)
    m.linalg.svd(x, full_matrices=False)[1]; abs(m.fft.rfft(x)); F.mish(x); F.glu(x)
"""
_LIKE_TORCH = """
    m.rsqrt(x); m.erf(x); m.erfinv(x); m.lgamma(x); m.digamma(x); m.logit(x); m.logsumexp(x, 1)
    m.logcumsumexp(x, 1); m.topk(x, 2)[0]; m.lerp(x, y, 0.3); m.bmm(square(x)[None], y[None])
    m.addmm(y, square(x), y); m.cross(x[0, :3], y[0, :3], 0); m.index_select(x, index=i, **AXIS); m.dist(x, y)
    F.hardtanh(x * 2); F.hardswish(x); F.hardsigmoid(x); F.softsign(x); F.tanhshrink(x); F.softshrink(x)
    F.prelu(x - 0.5, y[0, :1]); F.normalize(x); F.cosine_similarity(x, y); F.mse_loss(x, y); F.l1_loss(x, y)
    F.smooth_l1_loss(x, y); F.binary_cross_entropy(x, c); F.binary_cross_entropy_with_logits(x, c)
    F.cross_entropy(x, i); F.nll_loss(x, i); F.kl_div(x, c, reduction="sum"); F.embedding(i, x)
    F.layer_norm(x, [4]); F.layer_norm(x, [4], y[0], y[1]); F.group_norm(image(x), 1)
    F.group_norm(image(x), 1, weight=y[0, :2], bias=y[1, :2]); F.instance_norm(image(x))
    F.batch_norm(x, c[0] * 1, c[1] * 1, y[0], y[1], training=True); F.batch_norm(x, c[0], c[1], y[0], y[1])
    F.batch_norm(image(x), c[0, :2] * 1, c[1, :2] * 1, y[0, :2], y[1, :2], training=True)
    F.conv1d(x[None], y[None, :, :2]); F.conv2d(image(x), image(y)[:, :, :2]); F.max_pool2d(image(x), 2)
    F.avg_pool2d(image(x), 2); F.adaptive_avg_pool2d(image(x), 1); F.pad(image(x), [1, 1, 0, 1])
    F.pad(image(x), [1, 1, 1, 0], "reflect"); F.interpolate(image(x), [4, 5], mode="bilinear")
    F.interpolate(image(x), [4, 5], mode="nearest"); F.grid_sample(image(x), image(y), align_corners=True)
    F.unfold(image(x), 2); F.linear(x, y.T @ y, y[0]); F.dropout(x, 0.5, training=False); x.flatten()
    m.split(x, 2, 1)[1]; x.unbind(0)[1]; x.expand([2, 3, 4]); x.masked_fill(c > 0.5, 2.0)
"""
_OWN = {
    "torch": """
        m.sort(x)[0]; m.gather(x, 1, i[:, None]); m.scatter(x, 1, i[:, None], y[:, :1]); m.cummax(x, 1)[0]
        m.cdist(x, y); m.matrix_exp(square(x))
        F.conv_transpose2d(image(x), y.reshape(2, 1, 3, 2)); F.rms_norm(x, [4])
        F.scaled_dot_product_attention(image(x), image(y), image(x)); F.logsigmoid(x); m.xlogy(x, y)
    """,
    "paddle": """
        m.sort(x); m.gather(x, i); m.gather_nd(x, i[:, None]); m.take_along_axis(x, i[:, None], 1)
        m.put_along_axis(x, i[:, None], y[:, :1], 1); m.scatter(x, i[:1], y[:1]); m.cummax(x, 1)[0]
        m.scatter_nd_add(x, i[:, None], y)
        F.conv2d_transpose(image(x), y.reshape([2, 1, 3, 2])); F.log_sigmoid(x)
        x.max(1); x.min(0, keepdim=True); x.prod(); x.cumsum(); F.gelu(x, True); F.softmax(x, 0); F.swish(x)
        F.cross_entropy(x, F.softmax(c), soft_label=True)
        x.astype("float32"); m.add_n([x, y]); x.unsqueeze(0)
    """,
    "jax": """
        m.sort(x); m.take_along_axis(x, i[:, None], 1); x.at[i].add(y); x.at[0].set(y[1]); m.pad(x, 1)
        m.convolve(x[0], y[0]); m.interp(x, m.arange(4.0) / 3, y[0]); m.median(x); F.logsumexp(x, 1)
        F.standardize(x); F.log_sigmoid(x); F.soft_sign(x)
        F.hard_tanh(x * 2); jax.lax.erf(x); jax.lax.rsqrt(x)
        jax.lax.lgamma(x); jax.lax.digamma(x); jax.lax.top_k(x, 2)[0]; jax.lax.cummax(x, 1)
        jax.image.resize(x, (4, 5), "linear"); jax.lax.conv(image(x), image(y)[:, :, :2], (1, 1), "SAME")
        jax.lax.scan(lambda h, row: (m.tanh(h * row), h), y[0], x)[0]; jax.scipy.linalg.expm(square(x))
    """,
    "tensorflow": """
        m.math.log(x); m.math.log1p(x); m.math.expm1(x); m.math.rsqrt(x); m.math.erf(x); m.math.erfinv(x)
        m.math.lgamma(x); m.math.digamma(x); m.math.reciprocal(x); m.math.xlogy(x, y); m.math.log_sigmoid(x)
        m.math.squared_difference(x, y); m.math.divide_no_nan(x, y); m.reduce_sum(x, 1); m.reduce_mean(x, 0)
        m.reduce_prod(x, 1); m.reduce_max(x, 1); m.reduce_min(x); m.reduce_logsumexp(x, 1); m.cumsum(x, 1)
        m.math.reduce_std(x); m.math.reduce_variance(x, 1); m.math.cumprod(x, 1); m.sort(x); m.transpose(x)
        m.math.cumulative_logsumexp(x); m.math.top_k(x, 2)[0]; m.clip_by_value(x, 0.4, 0.7); m.reverse(x, [1])
        m.clip_by_norm(x, 1); m.gather(x, i); m.gather_nd(x, i[:, None]); m.boolean_mask(x, c > 0.5)
        m.tensor_scatter_nd_add(x, i[:, None], y); m.math.unsorted_segment_sum(x, i, 3); m.split(x, 2, 1)[1]
        m.pad(x, [[1, 0], [1, 1]]); m.pad(x, [[1, 0], [1, 1]], "REFLECT"); m.linalg.trace(square(x))
        m.linalg.diag(x[0]); m.linalg.band_part(x, 1, 0); m.linalg.svd(x)[0]; m.linalg.logdet(spd(x))
        m.linalg.cross(x[0, :3], y[0, :3]); abs(m.signal.rfft(x)); F.softsign(x); F.l2_normalize(x, 1)
        F.l2_loss(x); F.bias_add(x, y[0]); F.embedding_lookup(x, i); F.sigmoid_cross_entropy_with_logits(y, x)
        F.softmax_cross_entropy_with_logits(F.softmax(y), x); F.sparse_softmax_cross_entropy_with_logits(i, x)
        F.batch_normalization(x, *F.moments(x, [0]), y[0], y[1], 1e-3); F.max_pool2d(image(x), 2, 1, "VALID")
        F.conv2d(image(x), m.reshape(y, (1, 2, 2, 3)), 1, "SAME"); F.avg_pool2d(image(x), 2, 1, "VALID")
        F.depthwise_conv2d(image(x), m.reshape(y, (1, 2, 2, 3)), [1, 1, 1, 1], "SAME")
        m.image.resize(image(x), (4, 5)); m.image.resize(image(x), (4, 5), "nearest")
        m.image.resize(image(x), (4, 5), "bicubic"); m.image.resize(image(x), (4, 5), "area")
        m.image.hsv_to_rgb(square(x)); m.image.rgb_to_hsv(square(x)); m.function(m.math.multiply)(x, y)
    """,
}
_SHARED = {"torch": _LIKE_NUMPY + _LIKE_TORCH, "paddle": _LIKE_NUMPY + _LIKE_TORCH, "jax": _LIKE_NUMPY}
OPERATIONS = {
    name: [
        expression.strip()
        for line in (_EVERYWHERE + _SHARED.get(name, "") + own).splitlines()
        for expression in line.split(";")
        if expression.strip()
    ]
    for name, own in _OWN.items()
}

# Parts of the expressions that a framework cannot differentiate once, twice and three times, with no spaces.
# These may be refused, and all others have to work.
LACKING = {
    "torch": ("", "hardsigmoid cdist", "logcumsumexp"),
    "tensorflow": (
        '"area" hsv_to_rgb',
        "image.resize softmax_cross_entropy_with_logits(F.softmax(y)",
        "cumulative_logsumexp linalg.det",
    ),
    "paddle": (
        "linalg.solve linalg.qr m.cross prelu layer_norm(x,[4],y grid_sample group_norm(image(x),1)",
        """
        % ::2 m.tan( m.sinh m.cosh m.asin m.atan m.acosh einsum linalg relu6 selu log_softmax log2 log10 log1p
        expm1 reciprocal logaddexp amax amin tril triu trace m.diag
        m.dot kron fmax rfft mish erfinv gamma logit
        logsumexp logcumsumexp topk lerp addmm m.dist F.hard softsign shrink normalize l1_loss cross_entropy
        nll_loss kl_div embedding layer_norm group_norm batch_norm
        F.conv max_pool2d interpolate unfold flatten m.sort
        put_along_axis cummax log_sigmoid swish
        """,
        """
        x**3 m.acos x.var x.std F.sigmoid F.glu sqrt m.square elu
        softplus hypot m.clip cosine_similarity mse_loss
        instance_norm avg_pool2d F.pad
        """,
    ),
}
