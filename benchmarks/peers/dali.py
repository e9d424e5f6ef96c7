"""DALI on the CPU. Its batches stay in its own buffers, which spares it a copy."""

from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug.trivial_augment import trivial_augment_wide

from benchmarks.harness import CPUS, MEAN, STD


def batches(graph, batch, conditionals=False):
    """Batches of what `graph` returns, without end."""
    options = {"batch_size": batch, "num_threads": CPUS, "device_id": None}
    pipeline = pipeline_def(
        graph, exec_dynamic=False, enable_conditionals=conditionals, **options
    )()
    pipeline.build()
    return iter(pipeline.run, None)


def files(paths, labels=None):
    """Readers with as many files go through them in the same order."""
    return fn.readers.file(files=list(map(str, paths)), labels=labels, shuffle_after_epoch=True)


def decoded(data):
    return fn.decoders.image(data, output_type=types.RGB)


def random_crop(data, interpolation=types.INTERP_LINEAR):
    """It decodes only the crop."""
    crop = fn.decoders.image_random_crop(data, output_type=types.RGB)
    return fn.resize(crop, size=[224, 224], interp_type=interpolation, antialias=True)


def normalized(images, mirror=0, **crop):
    mean, std = ([255 * value for value in values] for values in (MEAN, STD))
    return fn.crop_mirror_normalize(
        images, mean=mean, std=std, mirror=mirror, dtype=types.FLOAT, **crop
    )


def augmented(data):
    return normalized(random_crop(data), fn.random.coin_flip())


def with_mask(photo, mask, side):
    """It decodes only the crop of each."""
    window, mirror = fn.random_crop_generator(fn.peek_image_shape(photo)), fn.random.coin_flip()
    photo = fn.decoders.image_slice(photo, *window, axes=[0, 1])
    mask = fn.decoders.image_slice(mask, *window, axes=[0, 1], output_type=types.GRAY)
    photo = fn.resize(photo, size=[side, side], antialias=True)
    mask = fn.resize(mask, size=[side, side], interp_type=types.INTERP_NN, antialias=False)
    return normalized(photo, mirror), fn.flip(mask, horizontal=mirror)


def padded_crop(data):
    images = fn.paste(decoded(data), ratio=1.25, fill_value=0)
    corner = {f"crop_pos_{axis}": fn.random.uniform(range=[0.0, 1.0]) for axis in "xy"}
    return normalized(images, fn.random.coin_flip(), crop=[32, 32], **corner)


def classification(data):
    images = fn.flip(random_crop(data, types.INTERP_CUBIC), horizontal=fn.random.coin_flip())
    images = normalized(trivial_augment_wide(images, fill_value=0, interp_type=types.INTERP_LINEAR))
    if _chance(0.1):
        corner, sides = (fn.random.uniform(range=r, shape=2) for r in ([0.0, 0.6], [0.14, 0.57]))
        images = fn.erase(images, anchor=corner, shape=sides, axis_names="HW", normalized=True)
    return images


def simclr_view(data):
    images = random_crop(data)
    if _chance(0.8):
        factors = {
            n: fn.random.uniform(range=[0.2, 1.8]) for n in ("brightness", "contrast", "saturation")
        }
        images = fn.color_twist(images, hue=fn.random.uniform(range=[-72.0, 72.0]), **factors)
    if _chance(0.2):
        images = fn.hsv(images, saturation=0.0)
    if _chance(0.5):
        images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=[0.1, 2.0]), window_size=23)
    return normalized(images, fn.random.coin_flip())


def simclr(data):
    return simclr_view(data), simclr_view(data)


def _chance(probability):
    return fn.random.coin_flip(probability=probability, dtype=types.BOOL)
