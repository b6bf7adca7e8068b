import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from singa import proto
from singa.proto import core_pb2, io_pb2, model_pb2
from support.optional import need


def test_the_descriptors_are_those_of_the_schemas(tmp_path):
    folder = Path(proto.__file__).parent
    schemas = sorted(path.name for path in folder.glob("*.proto"))
    options = ["protoc", f"-I{folder}", f"--descriptor_set_out={tmp_path / 'set'}", *schemas]
    assert need("grpc_tools.protoc").main(options) == 0
    assert (tmp_path / "set").read_bytes() == (folder / "descriptors.binpb").read_bytes()


def test_constants_have_singas_values():
    for names in (
        "kFloat32 kFloat16 kInt kChar kDouble kUChar",
        "kCpp kCuda kOpencl",
        "kHostToHost kHostToDevice kDeviceToHost kDeviceToDevice",
    ):
        assert all(getattr(core_pb2, name) == n for n, name in enumerate(names.split()))
    pooling = model_pb2.PoolingConf
    assert (model_pb2.kTrain, model_pb2.kEval, pooling.MAX, pooling.AVE) == (4, 8, 0, 1)


def test_constants_and_readers_import_nothing_heavy():
    program = (
        "import sys, singa.io, singa.snapshot; from singa.proto.model_pb2 import kTrain;"
        "assert not {'google.protobuf', 'PIL', 'lmdb'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        ("ParamSpec", {1: ("name", ""), 3: ("lr_mult", 1), 4: ("decay_mult", 1)}),
        ("ParamSpec", {20: ("filler", None), 21: ("constraint", None), 22: ("regularizer", None)}),
        ("FillerConf", {1: ("type", "constant"), 2: ("value", 0), 3: ("min", 0), 4: ("max", 1)}),
        ("FillerConf", {5: ("mean", 0), 6: ("std", 1)}),
        ("RegularizerConf", {1: ("type", "l2"), 2: ("coefficient", 0)}),
        ("ConstraintConf", {1: ("type", "l2"), 2: ("threshold", 0)}),
    ],
)
def test_fields_have_singas_numbers_and_defaults(message, fields):
    found = getattr(model_pb2, message).DESCRIPTOR.fields_by_number
    assert {n: (found[n].name, found[n].default_value) for n in fields} == fields


def test_messages_pickle_and_stay_out_of_the_default_pool():
    from google.protobuf import descriptor_pool

    spec = model_pb2.ParamSpec(name="w", filler=model_pb2.FillerConf(std=2))
    assert pickle.loads(pickle.dumps(spec)) == copy.deepcopy(spec) == spec
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("singa.ParamSpec")
    assert not hasattr(io_pb2, "ParamSpec")
