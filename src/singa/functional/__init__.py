"""The mathematics, as functions of tensors with the names and meanings that PyTorch gives them.

`axis` stands for `dim`. A result of one number has shape (1,), and flags are uint8.
"""

from singa._functional import activations as _activations
from singa._functional import attention as _attention
from singa._functional import convolution as _convolution
from singa._functional import ctc as _ctc
from singa._functional import einsum as _einsum
from singa._functional import elementwise as _elementwise
from singa._functional import fourier as _fourier
from singa._functional import indexing as _indexing
from singa._functional import interpolation as _interpolation
from singa._functional import losses as _losses
from singa._functional import normalization as _normalization
from singa._functional import pooling as _pooling
from singa._functional import products as _products
from singa._functional import random as _random
from singa._functional import reductions as _reductions
from singa._functional import sampling as _sampling
from singa._functional import shapes as _shapes
from singa.functional._creation import arange as arange
from singa.functional._creation import eye as eye
from singa.functional._creation import full as full
from singa.functional._creation import full_like as full_like
from singa.functional._creation import hann_window as hann_window
from singa.functional._creation import linspace as linspace
from singa.functional._creation import ones as ones
from singa.functional._creation import ones_like as ones_like
from singa.functional._creation import rand as rand
from singa.functional._creation import randint as randint
from singa.functional._creation import randn as randn
from singa.functional._creation import zeros as zeros
from singa.functional._creation import zeros_like as zeros_like
from singa.functional._recompute import recompute as recompute
from singa.tensor._lifting import lifted as _lifted
from singa.tensor._lifting import moving as _moving
from singa.tensor._methods import Methods as _Methods

abs = _Methods.abs
acos = _lifted(_elementwise.acos)
acosh = _lifted(_elementwise.acosh)
add = _lifted(_elementwise.add, flags=None)
asin = _lifted(_elementwise.asin)
asinh = _lifted(_elementwise.asinh)
atan = _lifted(_elementwise.atan)
atan2 = _lifted(_elementwise.atan2)
atanh = _lifted(_elementwise.atanh)
bitwise_left_shift = _lifted(_elementwise.bitwise_left_shift)
bitwise_right_shift = _lifted(_elementwise.bitwise_right_shift)
bitwise_and = _lifted(_elementwise.bitwise_and, flags=None, of_masks=_elementwise.logical_and)
bitwise_not = _lifted(_elementwise.bitwise_not, flags=None, of_masks=_elementwise.logical_not)
bitwise_or = _lifted(_elementwise.bitwise_or, flags=None, of_masks=_elementwise.logical_or)
bitwise_xor = _lifted(_elementwise.bitwise_xor, flags=None, of_masks=_elementwise.logical_xor)
cast = _lifted(_elementwise.cast)
ceil = _lifted(_elementwise.ceil)
clamp = _Methods.clamp
cos = _Methods.cos
cosh = _lifted(_elementwise.cosh)
div = _lifted(_elementwise.div)
eq = _Methods.eq
erf = _lifted(_elementwise.erf)
exp = _Methods.exp
expm1 = _lifted(_elementwise.expm1)
floor = _Methods.floor
floor_divide = _lifted(_elementwise.floor_divide)
fmod = _Methods.fmod
ge = _Methods.ge
gt = _Methods.gt
isfinite = _lifted(_elementwise.isfinite, flags=True)
isinf = _lifted(_elementwise.isinf, flags=True)
isnan = _Methods.isnan
le = _Methods.le
lerp = _lifted(_elementwise.lerp)
log = _Methods.log
log10 = _lifted(_elementwise.log10)
log1p = _lifted(_elementwise.log1p)
log2 = _lifted(_elementwise.log2)
logaddexp = _lifted(_elementwise.logaddexp)
logical_and = _lifted(_elementwise.logical_and, flags=True)
logical_not = _lifted(_elementwise.logical_not, flags=True)
logical_or = _lifted(_elementwise.logical_or, flags=True)
logical_xor = _lifted(_elementwise.logical_xor, flags=True)
logit = _lifted(_elementwise.logit)
lt = _Methods.lt
masked_fill = _Methods.masked_fill
maximum = _moving(_elementwise.maximum)
minimum = _moving(_elementwise.minimum)
mul = _lifted(_elementwise.mul, flags=None)
nan_to_num = _lifted(_elementwise.nan_to_num)
ne = _Methods.ne
neg = _lifted(_elementwise.neg)
pow = _Methods.pow
reciprocal = _lifted(_elementwise.reciprocal)
remainder = _Methods.remainder
round = _Methods.round
rsqrt = _Methods.rsqrt
sigmoid = _Methods.sigmoid
sign = _Methods.sign
sin = _Methods.sin
sinh = _lifted(_elementwise.sinh)
sqrt = _Methods.sqrt
square = _Methods.square
sub = _lifted(_elementwise.sub)
tan = _lifted(_elementwise.tan)
tanh = _Methods.tanh
trunc = _lifted(_elementwise.trunc)
where = _moving(_elementwise.where)

celu = _lifted(_activations.celu)
dropout = _lifted(_activations.dropout)
dropout2d = _lifted(_activations.dropout2d)
elu = _lifted(_activations.elu)
gelu = _lifted(_activations.gelu)
glu = _lifted(_activations.glu)
hardsigmoid = _lifted(_activations.hardsigmoid)
hardswish = _lifted(_activations.hardswish)
hardtanh = _lifted(_activations.hardtanh)
leaky_relu = _lifted(_activations.leaky_relu)
log_softmax = _Methods.log_softmax
logsigmoid = _lifted(_activations.logsigmoid)
mish = _lifted(_activations.mish)
prelu = _lifted(_activations.prelu)
relu = _Methods.relu
relu6 = _lifted(_activations.relu6)
selu = _lifted(_activations.selu)
silu = _lifted(_activations.silu)
softmax = _Methods.softmax
softplus = _lifted(_activations.softplus)
softsign = _lifted(_activations.softsign)

all = _Methods.all
amax = _Methods.amax
amin = _Methods.amin
any = _Methods.any
argmax = _Methods.argmax
argmin = _Methods.argmin
count_nonzero = _lifted(_reductions.count_nonzero)
logsumexp = _Methods.logsumexp
max = _Methods.max
mean = _Methods.mean
min = _Methods.min
norm = _Methods.norm
prod = _Methods.prod
std = _Methods.std
sum = _Methods.sum
var = _Methods.var

argsort = _Methods.argsort
cumprod = _Methods.cumprod
cumsum = _Methods.cumsum
multinomial = _Methods.multinomial
sort = _Methods.sort
topk = _Methods.topk

cat = _moving(_shapes.cat)
chunk = _Methods.chunk
diag = _moving(_shapes.diag)
diagonal = _moving(_shapes.diagonal)
expand = _Methods.expand
flatten = _Methods.flatten
flip = _Methods.flip
meshgrid = _moving(_shapes.meshgrid)
movedim = _moving(_shapes.movedim)
narrow = _Methods.narrow
pad = _moving(_shapes.pad)
permute = _Methods.permute
pixel_shuffle = _moving(_shapes.pixel_shuffle)
pixel_unshuffle = _moving(_shapes.pixel_unshuffle)
repeat_interleave = _Methods.repeat_interleave
reshape = _moving(_shapes.reshape)
roll = _Methods.roll
select = _moving(_shapes.select)
split = _Methods.split
squeeze = _Methods.squeeze
stack = _moving(_shapes.stack)
tile = _Methods.tile
transpose = _moving(_shapes.transpose)
tril = _Methods.tril
triu = _Methods.triu
unbind = _Methods.unbind
unflatten = _Methods.unflatten
unsqueeze = _Methods.unsqueeze

embedding = _lifted(_indexing.embedding)
gather = _Methods.gather
index_add = _Methods.index_add
index_copy = _moving(_indexing.index_copy)
index_select = _Methods.index_select
masked_select = _moving(_indexing.masked_select)
nonzero = _Methods.nonzero
one_hot = _lifted(_indexing.one_hot)
scatter = _Methods.scatter
scatter_add = _Methods.scatter_add
scatter_reduce = _lifted(_indexing.scatter_reduce)
take_along_axis = _moving(_indexing.take_along_axis)

bmm = _lifted(_products.bmm)
cosine_similarity = _lifted(_products.cosine_similarity)
dot = _lifted(_products.dot)
linear = _lifted(_products.linear)
matmul = _Methods.matmul
outer = _lifted(_products.outer)
tensordot = _lifted(_products.tensordot)

einsum = _lifted(_einsum.einsum)

fft = _lifted(_fourier.fft)
fft2 = _lifted(_fourier.fft2)
fftn = _lifted(_fourier.fftn)
ifft = _lifted(_fourier.ifft)
ifft2 = _lifted(_fourier.ifft2)
ifftn = _lifted(_fourier.ifftn)
irfft = _lifted(_fourier.irfft)
irfft2 = _lifted(_fourier.irfft2)
irfftn = _lifted(_fourier.irfftn)
rfft = _lifted(_fourier.rfft)
rfft2 = _lifted(_fourier.rfft2)
rfftn = _lifted(_fourier.rfftn)
stft = _lifted(_fourier.stft)

conv1d = _lifted(_convolution.conv1d)
conv2d = _lifted(_convolution.conv2d)
conv3d = _lifted(_convolution.conv3d)
conv_transpose1d = _lifted(_convolution.conv_transpose1d)
conv_transpose2d = _lifted(_convolution.conv_transpose2d)
conv_transpose3d = _lifted(_convolution.conv_transpose3d)

adaptive_avg_pool1d = _lifted(_pooling.adaptive_avg_pool1d)
adaptive_avg_pool2d = _lifted(_pooling.adaptive_avg_pool2d)
adaptive_avg_pool3d = _lifted(_pooling.adaptive_avg_pool3d)
adaptive_max_pool1d = _lifted(_pooling.adaptive_max_pool1d)
adaptive_max_pool2d = _lifted(_pooling.adaptive_max_pool2d)
adaptive_max_pool3d = _lifted(_pooling.adaptive_max_pool3d)
avg_pool1d = _lifted(_pooling.avg_pool1d)
avg_pool2d = _lifted(_pooling.avg_pool2d)
avg_pool3d = _lifted(_pooling.avg_pool3d)
max_pool1d = _lifted(_pooling.max_pool1d)
max_pool2d = _lifted(_pooling.max_pool2d)
max_pool3d = _lifted(_pooling.max_pool3d)

affine_grid = _lifted(_sampling.affine_grid)
grid_sample = _lifted(_sampling.grid_sample)
interpolate = _lifted(_interpolation.interpolate)

batch_norm = _lifted(_normalization.batch_norm)
group_norm = _lifted(_normalization.group_norm)
instance_norm = _lifted(_normalization.instance_norm)
layer_norm = _lifted(_normalization.layer_norm)
normalize = _lifted(_normalization.normalize)
rms_norm = _lifted(_normalization.rms_norm)

attention = _lifted(_attention.attention)
rotary_embedding = _lifted(_attention.rotary_embedding)
scaled_dot_product_attention = _lifted(_attention.scaled_dot_product_attention)

binary_cross_entropy = _lifted(_losses.binary_cross_entropy)
binary_cross_entropy_with_logits = _lifted(_losses.binary_cross_entropy_with_logits)
cross_entropy = _lifted(_losses.cross_entropy)
ctc_loss = _lifted(_ctc.ctc_loss)
huber_loss = _lifted(_losses.huber_loss)
kl_div = _lifted(_losses.kl_div)
l1_loss = _lifted(_losses.l1_loss)
linear_cross_entropy = _lifted(_losses.linear_cross_entropy)
mse_loss = _lifted(_losses.mse_loss)
nll_loss = _lifted(_losses.nll_loss)
smooth_l1_loss = _lifted(_losses.smooth_l1_loss)

bernoulli = _lifted(_random.bernoulli)
rand_like = _lifted(_random.rand_like)
randn_like = _lifted(_random.randn_like)

__all__ = [name for name in dir() if not name.startswith("_")]
