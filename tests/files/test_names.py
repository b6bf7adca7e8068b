"""Every public name, with its arguments."""

import inspect
from operator import attrgetter

import pytest

import singa

STORE = {"close": "", "__enter__": ""}
READER = {**STORE, "read": "", "seek_to_first": "", "count": "", "__iter__": ""}
WRITER = {**STORE, "write": "key, value", "flush": ""}
ENCODER = {"setup": "conf", "encode": "data"}
DECODER = {"setup": "conf", "decode": "value"}
TRANSFORMER = {"setup": "conf", "apply": "flag, image"}
CASES = "num_case=1, inplace=True"

# A function's arguments; or a class's methods, with "" for the constructor.
PUBLIC = {
    "io": {
        "Reader": READER,
        "BinFileReader": {"": "path, capacity=10485760", **READER},
        "TextFileReader": {"": "path", **READER},
        "LMDBReader": {"": "path", **READER},
        "Writer": WRITER,
        "BinFileWriter": {"": "path, mode='create', capacity=10485760", **WRITER},
        "TextFileWriter": {"": "path, mode='create'", **WRITER},
        "LMDBWriter": {"": "path, mode='create'", **WRITER},
        "Encoder": ENCODER,
        "JPGEncoder": {"": "image_dim_order='CHW'", **ENCODER},
        "CSVEncoder": {"": "", **ENCODER},
        "Decoder": DECODER,
        "JPGDecoder": {"": "image_dim_order='CHW'", **DECODER},
        "CSVDecoder": {"": "has_label=False", **DECODER},
        "Transformer": TRANSFORMER,
        "ImageTransformer": TRANSFORMER,
        "resize": "t, height, width, order",
        "crop": "t, height, width, top, left, order",
        "mirror": "t, horizontal, vertical, order",
        "FormatError": {},
        "TornRecordWarning": {},
    },
    "snapshot": {
        "Snapshot": {
            "": "prefix, mode, buffer_size=10",
            "write": "name, tensor",
            "read": "",
            **STORE,
        }
    },
    "image_tool": {
        "load_img": "path, grayscale=False, *, upright=True",
        "crop": "img, patch, position",
        "crop_and_resize": "img, patch, position",
        "resize": "img, small_size",
        "scale": "img, small_size",
        "resize_by_hw": "img, size",
        "color_cast": "img, offset",
        "enhance": "img, scale",
        "flip": "img",
        "flip_down": "img",
        "get_list_sample": "l, sample_size",
        "ImageTool": {
            **dict.fromkeys(["", "get", "num_augmentation"], ""),
            "load": "path, grayscale=False, *, upright=True",
            "set": "imgs",
            "append": "img",
            **{
                f"{x}_list": f"size_list, {CASES}"
                for x in ("resize_by", "scale_by", "resize_by_hw")
            },
            "rotate_by_list": f"angle_list, {CASES}",
            **{
                f"{step}_range": "rng, inplace=True"
                for step in ("resize_by", "scale_by", "resize_by_hw", "rotate_by")
            },
            **dict.fromkeys(["crop5", "crop3", "crop8"], f"patch, {CASES}"),
            **dict.fromkeys(["random_crop", "random_crop_resize"], "patch, inplace=True"),
            **dict.fromkeys(["flip", "flip_down"], CASES),
            "color_cast": "offset=20, inplace=True",
            "enhance": "scale=0.2, inplace=True",
        },
    },
}


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))[1:-1]


@pytest.mark.parametrize("module", PUBLIC)
def test_the_public_names_and_their_arguments(module):
    assert sorted(getattr(singa, module).__all__) == sorted(PUBLIC[module])
    for name, entry in PUBLIC[module].items():
        for method, expected in ({"": entry} if isinstance(entry, str) else entry).items():
            path = f"{module}.{name}.{method}".rstrip(".")
            assert arguments(attrgetter(path)(singa)) == expected, path


def test_the_transformer_takes_its_messages_fields():
    fields = singa.proto.io_pb2.TransformerConf.DESCRIPTOR.fields
    parameters = inspect.signature(singa.io.ImageTransformer).parameters.values()
    defaults = {p.name: [] if p.default == () else p.default for p in parameters}
    assert defaults == {field.name: field.default_value for field in fields}
