"""Trains every function of keras.ops and every class of keras.layers, in Keras and in Tahr.

All are parts of one model, in which each has a weight of its own that is added to its input. One
step then gives each one's result and gradient.
"""

import inspect
import math
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

import tahr

ROWS, WIDTH = 4, 192
DATA = np.random.default_rng(0).uniform(-0.9, 0.9, (ROWS, WIDTH)).astype("float32")
EYE = np.eye(4, dtype="float32")
CORNERS = np.tile(np.array([[0, 0], [0, 7], [7, 0], [7, 7]], "float32"), (ROWS, 1, 1))
SEGMENTS = np.array([2, 0, 2, 1])


class Given:
    """Parts of each row, in the shapes and ranges that the cases need."""

    def __init__(self, x):
        self.x = x

    def part(self, *shape, start=0):
        return ops.reshape(self.x[:, start : start + math.prod(shape)], (-1, *shape))

    a = property(lambda self: self.part(4, 4))
    b = property(lambda self: self.part(4, 4, start=16))
    row = property(lambda self: self.part(4, start=32))
    positive = property(lambda self: self.a / 2 + 0.5)
    definite = property(lambda self: self.a @ ops.swapaxes(self.a, 1, 2) + EYE)
    holed = property(lambda self: ops.where(EYE > 0, np.nan, self.a))
    labels = property(lambda self: ops.argmax(self.b, -1))
    image = property(lambda self: self.part(8, 8, 3) / 2 + 0.5)
    fixed = property(lambda self: ops.stop_gradient(self.image))  # TensorFlow lacks some gradients.
    volume = property(lambda self: self.part(4, 4, 4, 3))

    def of_rank(self, rank):
        return self.part(*[4] * rank, 3)

    def kernel(self, *shape):
        return ops.reshape(ops.mean(self.x, 0)[-math.prod(shape) :], shape)


def each(names, arguments, module=ops):
    def case(name):
        return lambda v: getattr(module, name)(*arguments(v))

    return {name: case(name) for name in names.split()}


@ops.custom_gradient
def doubling_gradient(x):
    return ops.sin(
        x
    ), lambda *given, upstream=None: 2 * (given[0] if upstream is None else upstream)


OPS = {
    **each(
        "abs absolute angle arccos arcsin arcsinh arctan arctanh array cbrt ceil celu conj "
        "conjugate convert_to_tensor copy cos cosh deg2rad elu erf erfc erfinv exp exp2 expm1 fabs "
        "fliplr flipud floor gelu glu hard_sigmoid hard_shrink hard_silu hard_tanh i0 imag "
        "layer_normalization leaky_relu log_sigmoid log_softmax log1p negative normalize ones_like "
        "rad2deg ravel real relu relu6 rfft rms_normalization rot90 round selu sigmoid sign silu "
        "sin sinc sinh soft_shrink softmax softplus softsign sparse_plus sparse_sigmoid sparsemax "
        "square squareplus stop_gradient tan tanh tanh_shrink transpose tril triu trunc zeros_like "
        "diff sort argsort trapezoid unstack diagonal trace signbit",
        lambda v: [v.a],
    ),
    **each("log log10 log2 reciprocal rsqrt sqrt lgamma", lambda v: [v.positive]),
    **each(
        "argmax argmin average cumprod cumsum flip logsumexp max mean median min prod "
        "ptp std sum var count_nonzero expand_dims",
        lambda v: [v.a, 1],
    ),
    **each(
        "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanprod nanstd "
        "nansum nanvar",
        lambda v: [v.holed, 1],
    ),
    **each("nan_to_num isnan isfinite isinf isneginf isposinf isreal", lambda v: [v.holed]),
    **each(
        "add arctan2 cdist copysign divide divide_no_nan floor_divide fmax fmin fmod heaviside "
        "hypot logaddexp logaddexp2 matmul maximum minimum mod multiply subtract true_divide "
        "equal not_equal greater greater_equal less less_equal isclose allclose isin append "
        "nextafter",
        lambda v: [v.a, v.b],
    ),
    **each("power float_power gammainc", lambda v: [v.positive, v.b + 1]),
    **each("binary_crossentropy categorical_crossentropy", lambda v: [v.b + 1, v.positive]),
    **each("logical_and logical_or logical_xor", lambda v: [v.a > 0, v.b > 0]),
    **each("all any logical_not", lambda v: [v.a > 0]),
    **each("dot inner outer vdot kron", lambda v: [v.row, v.b[:, 0]]),
    **each("column_stack concatenate dstack hstack stack vstack", lambda v: [[v.a, v.b]]),
    **each("array_split dsplit hsplit split vsplit top_k repeat tile roll", lambda v: [v.a, 2]),
    **each(
        "cholesky cholesky_inverse det inv logdet slogdet eig eigh lu_factor matrix_rank pinv qr "
        "svd",
        lambda v: [v.definite],
    ),
    **each("solve solve_triangular", lambda v: [v.definite, v.b]),
    **each("corrcoef cov diag diagflat norm", lambda v: [v.row]),
    **each("vander histogram nonzero unique", lambda v: [v.row[:, 0]]),
    **each("fft fft2 ifft2 irfft", lambda v: [(v.a, v.b)]),
    **each("segment_max segment_min segment_prod segment_sum", lambda v: [v.a, SEGMENTS, 3]),
    **each("average_pool max_pool", lambda v: [v.image, 2]),
    **each("adaptive_average_pool adaptive_max_pool", lambda v: [v.image, (3, 3)]),
    **each("conv conv_transpose depthwise_conv", lambda v: [v.image, v.kernel(2, 2, 3, 3)]),
    **each("depth_to_space space_to_depth", lambda v: [v.part(2, 2, 8), 2]),
    **each("one_hot multi_hot", lambda v: [v.labels, 4]),
    **each("linspace logspace geomspace", lambda v: [v.positive[0, 0, 0], v.positive[1, 1, 1], 5]),
    **each("quantile percentile", lambda v: [v.a, 0.4, 1]),
    **each("nanquantile nanpercentile", lambda v: [v.holed, 0.4, 1]),
    **each("map vectorized_map", lambda v: [ops.cumsum, v.row]),
    **each("cast saturate_cast", lambda v: [v.a * 9, "int32"]),
    "arccosh": lambda v: ops.arccosh(v.a + 2),
    "argpartition": lambda v: ops.argpartition(v.a, 1)[..., 1],
    "associative_scan": lambda v: ops.associative_scan(ops.add, v.a, axis=1),
    "batch_normalization": lambda v: ops.batch_normalization(v.a, v.kernel(4), v.kernel(4) + 1, -1),
    "bincount": lambda v: ops.bincount(v.labels, minlength=4),
    "broadcast_to": lambda v: ops.broadcast_to(v.a[:, :1], ops.shape(v.a)),
    "clip": lambda v: ops.clip(v.a, -0.5, 0.3),
    "cond": lambda v: ops.cond(ops.sum(v.a) > 0, lambda: v.a, lambda: v.b),
    "correlate": lambda v: ops.correlate(ops.ravel(v.a), v.kernel(3)),
    "cross": lambda v: ops.cross(v.a[..., :3], v.b[..., :3]),
    "ctc_loss": lambda v: ops.ctc_loss(
        v.labels[:, :2] % 2 + 1, v.part(6, 3), np.array([2, 1, 2, 2]), np.array([6, 6, 4, 5])
    ),
    "ctc_decode": lambda v: ops.ctc_decode(v.a, np.full(ROWS, 4)),
    "custom_gradient": lambda v: doubling_gradient(v.a),
    "digitize": lambda v: ops.digitize(v.a, np.array([-0.5, 0.0, 0.4], "float32")),
    "dot_product_attention": lambda v: ops.dot_product_attention(
        *ops.unstack(v.part(3, 4, 2, 3), axis=1)
    ),
    "einsum": lambda v: ops.einsum("aij,bjk->abik", v.a, v.b),
    "extract_sequences": lambda v: ops.extract_sequences(v.part(16), 4, 3),
    "fold": lambda v: ops.fold(v.part(8, 4), (3, 3), 2),
    "fori_loop": lambda v: ops.fori_loop(0, 3, lambda i, x: ops.tanh(x + v.b), v.a),
    "full": lambda v: ops.full((2, 3), ops.sum(v.a)),
    "full_like": lambda v: ops.full_like(v.a, 2.0) * v.b,
    "get_item": lambda v: ops.get_item(v.a, (slice(None), 2)),
    "grad": lambda v: ops.grad(lambda x: ops.sum(ops.tanh(x @ x)))(v.a),
    "in_top_k": lambda v: ops.in_top_k(v.labels[:, 0], v.row, 2),
    "istft": lambda v: ops.istft((v.part(4, 5), v.part(4, 5, start=20)), 8, 2, 8),
    "jvp": lambda v: ops.jvp(ops.tanh, (v.a,), (v.b,)),
    "ldexp": lambda v: ops.ldexp(v.a, v.labels[..., None]),
    "lstsq": lambda v: ops.lstsq(v.row, v.b[:, 0]),
    "matrix_power": lambda v: ops.matrix_power(v.a, 3),
    "meshgrid": lambda v: ops.meshgrid(v.row[:, 0], v.kernel(3)),
    "moments": lambda v: ops.moments(v.a, [0, 1]),
    "moveaxis": lambda v: ops.moveaxis(v.a, 0, 2),
    "pad": lambda v: ops.pad(v.a, [[1, 0], [0, 2], [1, 1]], "reflect"),
    "psnr": lambda v: ops.psnr(v.a, v.b, 2.0),
    "rearrange": lambda v: ops.rearrange(v.a, "b (h p) w -> (b h) w p", p=2),
    "reshape": lambda v: ops.reshape(v.a, (2, -1)),
    "scan": lambda v: ops.scan(lambda c, x: (ops.tanh(c + x),) * 2, v.row, ops.swapaxes(v.a, 0, 1)),
    "scatter": lambda v: ops.scatter(SEGMENTS[:, None], v.row, (3, 4)),
    "scatter_update": lambda v: ops.scatter_update(v.a, np.array([[1, 2], [3, 0]]), v.row[:2]),
    "searchsorted": lambda v: ops.searchsorted(ops.sort(v.kernel(5)), v.row[:, 0]),
    "select": lambda v: ops.select([v.a > 0.3, v.b > 0], [v.a, v.b], 0.5),
    "separable_conv": lambda v: ops.separable_conv(
        v.image, v.kernel(2, 2, 3, 1), v.kernel(1, 1, 3, 2)
    ),
    "slice": lambda v: ops.slice(v.a, (0, v.labels[0, 0] % 2, 1), (ROWS, 2, 3)),
    "slice_update": lambda v: ops.slice_update(v.fixed[:, 0], (0, 1, 0), v.fixed[:, 1, :2]),
    "sparse_categorical_crossentropy": lambda v: ops.sparse_categorical_crossentropy(
        v.labels, v.a, True
    ),
    "squeeze": lambda v: ops.squeeze(v.a[:, :1], 1),
    "stft": lambda v: ops.stft(v.part(24), 6, 3, 8),
    "swapaxes": lambda v: ops.swapaxes(v.a, 0, 1),
    "switch": lambda v: ops.switch(ops.cast(v.labels[0, 0] % 2, "int32"), [ops.sin, ops.cos], v.a),
    "take": lambda v: ops.take(v.a, v.labels[:, 0], 0),
    "take_along_axis": lambda v: ops.take_along_axis(v.row, v.labels, 1),
    "tensordot": lambda v: ops.tensordot(v.a, v.b, [[0], [1]]),
    "threshold": lambda v: ops.threshold(v.a, 0.2, -1.0),
    "unfold": lambda v: ops.unfold(v.part(2, 4, 4), 2),
    "vectorize": lambda v: ops.vectorize(ops.sin)(v.row),
    "where": lambda v: ops.where(v.a > 0, v.a, v.b),
    "while_loop": lambda v: ops.while_loop(
        lambda x: ops.sum(x) < 200, lambda x: (x * 2,), (v.positive,), maximum_iterations=5
    ),
    **each("gaussian_blur rgb_to_grayscale rgb_to_hsv sobel_edges", lambda v: [v.image], ops.image),
    **each("extract_patches resize", lambda v: [v.image, (3, 3)], ops.image),
    "affine_transform": lambda v: ops.image.affine_transform(
        v.fixed, np.tile(np.array([0.9, 0.2, 0.3, -0.1, 1.1, 0.45, 0, 0], "float32"), (ROWS, 1))
    ),
    "hsv_to_rgb": lambda v: ops.image.hsv_to_rgb(v.fixed),
    "crop_images": lambda v: ops.image.crop_images(v.image, 1, 2, 1, 0),
    "elastic_transform": lambda v: ops.image.elastic_transform(v.image, 0.0, 1.0),
    "extract_patches_3d": lambda v: ops.image.extract_patches_3d(v.volume, 2),
    "map_coordinates": lambda v: ops.image.map_coordinates(v.row, v.positive[:2] * 3, 1),
    "pad_images": lambda v: ops.image.pad_images(v.image, 1, 2, 1, 0),
    "perspective_transform": lambda v: ops.image.perspective_transform(
        v.fixed, CORNERS, CORNERS * 0.9 + 0.3
    ),
    "reconstruct_patches": lambda v: ops.image.reconstruct_patches(v.part(2, 2, 12), (2, 2)),
    "scale_and_translate": lambda v: ops.image.scale_and_translate(
        v.image,
        (ROWS, 5, 5, 3),
        np.array([0.6, 0.6], "float32"),
        np.array([0.2, 0.1], "float32"),
        (1, 2),
        "linear",
    ),
    "ssim": lambda v: ops.image.ssim(v.image, v.image**2, filter_size=3),
}

# These take no real numbers, or give complex ones or no tensor.
OTHER_OPS = [
    "arange",
    "bartlett",
    "blackman",
    "hamming",
    "hanning",
    "kaiser",
    "empty",
    "empty_like",
    "eye",
    "identity",
    "ones",
    "tri",
    "zeros",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "left_shift",
    "right_shift",
    "gcd",
    "lcm",
    "unravel_index",
    "view",
    "polar",
    "view_as_complex",
    "view_as_real",
    "convert_to_numpy",
    "dtype",
    "is_tensor",
    "ndim",
    "shape",
    "size",
]


def made(names, *settings, on=lambda v: v.a, **options):
    def case(name):
        return lambda: getattr(layers, name)(*settings, **options), on

    return {name: case(name) for name in names.split()}


def in_each_rank(names, *settings, ranks=(1, 2, 3), **options):
    return {
        name: case
        for rank in ranks
        for name, case in made(
            names.replace("#", f"{rank}D"), *settings, on=lambda v, n=rank: v.of_rank(n), **options
        ).items()
    }


def images(v):
    return v.image


def pairs(v):
    return [v.a, v.b]


def fixed_images(v):
    return v.fixed


def flat_images(v):
    """However they are mixed, the result is the same."""
    return ops.zeros_like(v.image) + v.kernel(3)


MIXERS = ("CutMix", "MixUp", "Mosaic")
UNIT = {"value_range": (0, 1), "on": images}

LAYERS = {
    **made(
        "ELU Flatten Identity LayerNormalization LeakyReLU Masking "
        "Normalization PReLU RMSNormalization ReLU Softmax UnitNormalization"
    ),
    **made("Dense GRU LSTM SimpleRNN TernaryDense GroupNormalization Rescaling", 2),
    **made(
        "Add AdditiveAttention Attention Average Concatenate Maximum Minimum Multiply Subtract",
        on=pairs,
    ),
    **made("AlphaDropout Dropout GaussianDropout GaussianNoise", 0.3),
    **in_each_rank(
        "AdaptiveAveragePooling# AdaptiveMaxPooling# AveragePooling# MaxPooling# UpSampling#", 3
    ),
    **in_each_rank("Cropping# ZeroPadding#", 1),
    **in_each_rank("GlobalAveragePooling# GlobalMaxPooling#"),
    **in_each_rank("SpatialDropout#", 0.3),
    **in_each_rank("Conv# Conv#Transpose", 2, 2),
    **in_each_rank("SeparableConv#", 2, 2, ranks=(1, 2)),
    **in_each_rank("DepthwiseConv#", 2, ranks=(1, 2)),
    **made("ConvLSTM1D", 2, 2, on=lambda v: v.part(2, 3, 2)),
    **made("ConvLSTM2D", 2, 2, on=lambda v: v.part(2, 3, 3, 2)),
    **made("ConvLSTM3D", 2, 2, on=lambda v: v.part(2, 3, 3, 3, 2)),
    **made("GRUCell SimpleRNNCell", 4, on=lambda v: (v.row, [v.a[:, 0]])),
    **made("LSTMCell", 4, on=lambda v: (v.row, [v.a[:, 0], v.b[:, 0]])),
    **made("Embedding ReversibleEmbedding", 4, 3, on=lambda v: v.labels),
    **made("CenterCrop RandomCrop Resizing", 5, 6, on=images),
    **made("RandomTranslation", 0.2, 0.2, on=fixed_images),
    **made("RandomRotation RandomZoom", 0.2, on=fixed_images),
    **made("RandomShear", 0.2, 0.2, on=fixed_images),
    **made("RandomFlip RandomGrayscale RandomPerspective", on=images),
    **made(" ".join(MIXERS), on=flat_images),
    **made("RandomBrightness RandomColorDegeneration RandomContrast RandomSharpness", 0.4, **UNIT),
    **made("RandomHue RandomSaturation", 0.4, (0, 1), on=fixed_images),
    **made("AutoContrast RandomErasing RandomGaussianBlur RandomInvert", **UNIT),
    **made("Equalization", bins=4, **UNIT),
    **made("AugMix", (0, 1), 1, 1, all_ops=False, on=fixed_images),
    **made("RandAugment", (0, 1), 1, on=fixed_images),
    **made("ContrastLimitedAdaptiveHistogramEqualization", tile_grid_size=(2, 2), **UNIT),
    **made("RandomColorJitter", brightness_factor=0.2, contrast_factor=0.2, **UNIT),
    **made("RandomElasticTransform", scale=0.0, **UNIT),
    **made("RandomPosterization", 4, **UNIT),
    **made("Solarization", 0.2, 0.5, **UNIT),
    **made("BatchNormalization", synchronized=True),
    **made("Activation", "gelu"),
    **made("ActivityRegularization", 0.1, 0.1),
    **made("Discretization", [-0.3, 0.2], on=lambda v: v.row),
    **made("Dot", 2, on=pairs),
    **made("EinsumDense", "abc,cd->abd", (4, 2)),
    **made("GroupQueryAttention", 2, 2, 1, on=lambda v: (v.a, v.b)),
    **made("MultiHeadAttention", 2, 2, on=lambda v: (v.a, v.b)),
    **made("Lambda", lambda x: ops.tanh(x)),
    **made("MelSpectrogram", 16, 8, 16, num_mel_bins=4, on=lambda v: v.part(48)),
    **made("STFTSpectrogram", "log", 8, 4, 8, window=None, on=lambda v: v.part(24, 1)),
    **made("Permute", (2, 1)),
    **made("RepeatVector", 2, on=lambda v: v.row),
    **made("Reshape", (2, 8)),
    "Bidirectional": (lambda: layers.Bidirectional(layers.GRU(2)), lambda v: v.a),
    "Pipeline": (lambda: layers.Pipeline([layers.Rescaling(2), layers.CenterCrop(3, 3)]), images),
    "RNN": (lambda: layers.RNN(layers.LSTMCell(2)), lambda v: v.a),
    "SpectralNormalization": (lambda: layers.SpectralNormalization(layers.Dense(2)), lambda v: v.a),
    "StackedRNNCells": (
        lambda: layers.RNN(layers.StackedRNNCells([layers.GRUCell(2), layers.LSTMCell(2)])),
        lambda v: v.a,
    ),
    "TimeDistributed": (lambda: layers.TimeDistributed(layers.Dense(2)), lambda v: v.a),
}

# These take integers, strings or boxes, or are only frames for other code.
OTHER_LAYERS = [
    "CategoryEncoding",
    "HashedCrossing",
    "Hashing",
    "IntegerLookup",
    "StringLookup",
    "TextVectorization",
    "MaxNumBoundingBoxes",
    "InputLayer",
    "Layer",
    "Wrapper",
    "FlaxLayer",
    "JaxLayer",
    "TFSMLayer",
    "TorchModuleWrapper",
]

LEFT_OUT = [
    "AugMix",
    "ctc_decode",
    "eig",
    "eigh",
    "gammainc",
    "i0",
    "lstsq",
    "lu_factor",
    "matrix_rank",
    "nextafter",
    "nonzero",
    "pinv",
    "qr",
    "scale_and_translate",
    "svd",
    "unique",
    "vectorize",
]


def with_fixed_draws(layer):
    """Keras's own draws are then Tahr's too."""
    for part in layer._flatten_layers():
        vars(part)["_get_seed_generator"] = lambda backend=None: 7
        if hasattr(part, "seed_generator"):
            vars(part)["seed_generator"] = 7
    return layer


class Survey(keras.Model):
    def __init__(self, names):
        super().__init__()
        self.names = tuple(names)
        self.made = {name: LAYERS[name][0]() for name in names if name in LAYERS}
        for name, layer in self.made.items():
            draws = hasattr(layer, "_get_seed_generator") or "Dropout" in name or "Noise" in name
            if draws and name not in MIXERS:
                with_fixed_draws(layer)
        zeros = np.zeros(WIDTH, "float32")
        self.shifts = [keras.Variable(zeros, name=name) for name in names]
        self.results = keras.Variable(np.zeros(len(names), "float32"), trainable=False)
        for name in self.made:
            self.outputs_of(name, ops.convert_to_tensor(DATA), training=False)
        self.built = True
        self.compile(keras.optimizers.SGD(1.0), run_eagerly=keras.backend.backend() != "jax")

    def outputs_of(self, name, x, training=True):
        if name in OPS:
            return OPS[name](Given(x))
        given = LAYERS[name][1](Given(x))
        return self.made[name](*given if type(given) is tuple else [given], training=training)

    def call(self, x):
        results = []
        for name, shift in zip(self.names, self.shifts, strict=True):
            total = ops.sum(shift)  # So that each has a gradient.
            for y in keras.tree.flatten(self.outputs_of(name, x + shift)):
                shape = [int(n) for n in ops.shape(y)]
                factors = np.cos(np.arange(math.prod(shape), dtype="float32")).reshape(shape)
                total += ops.sum(ops.cast(y, "float32") * factors)
            results.append(total)
        self.results.assign(ops.stack(results))
        self.add_loss(sum(results))
        return x

    def findings(self):
        found = {}
        for name, result, shift in zip(self.names, self.results.numpy(), self.shifts, strict=True):
            weights = self.made[name].trainable_weights if name in self.made else []
            found[name] = [result, shift.numpy() + 1, *(weight.numpy() for weight in weights)]
        return found


def differences(names, **options):
    """By name, for those whose result, gradient or weights differ by over 0.5% after a step."""
    ours, theirs = Survey(names), Survey(names)
    for a, b in zip(ours.weights, theirs.weights, strict=True):
        a.assign(b)
    tahr.fit(ours, DATA, batch_size=ROWS, shuffle=False, verbose=0, **options)
    theirs.fit(DATA, batch_size=ROWS, shuffle=False, verbose=0)
    found, expected = ours.findings(), theirs.findings()
    return {
        name: f"{place}: {np.abs(a - b).max():.3g} of {np.abs(b).max():.3g}"
        for name in names
        for place, (a, b) in enumerate(zip(found[name], expected[name], strict=True))
        if not np.abs(a - b).max() <= 0.005 * np.abs(b).max() + 1e-4
    }


def names_in(modules, is_wanted, known):
    """One for each thing, which may have several."""
    found = {}
    for module in modules:
        for name, thing in vars(module).items():
            if is_wanted(thing) and (thing not in found or name in known):
                found[thing] = name
    return set(found.values())


def op_names():
    return names_in((ops, ops.image), inspect.isfunction, {*OPS, *OTHER_OPS})


def layer_names():
    def is_layer(thing):
        return inspect.isclass(thing) and issubclass(thing, keras.Layer)

    return names_in([layers], is_layer, {*LAYERS, *OTHER_LAYERS})


def keras_ops_and_layers_train_as_counted():
    assert op_names() == {*OPS, *OTHER_OPS}
    assert layer_names() == {*LAYERS, *OTHER_LAYERS}
    functions = [name for name in OPS if name not in LEFT_OUT]
    # That one changes its kernel, and so has the whole step recorded.
    classes = [name for name in LAYERS if name not in (*LEFT_OUT, "SpectralNormalization")]
    for names in (functions, classes, ["SpectralNormalization"]):
        assert not (found := differences(names, replicas=3)), found
    page = " ".join((Path(__file__).parents[2] / "docs/supported.md").read_text().split())
    assert f"{len(functions)} of the {len(OPS)} functions" in page, (len(functions), len(OPS))
    assert f"{len(classes) + 1} of the {len(LAYERS)} classes" in page, len(LAYERS)
    assert ", ".join(f"`{name}`" for name in LEFT_OUT) in page
