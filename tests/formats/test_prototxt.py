from pathlib import Path

import pytest
from google.protobuf import text_format

from darkroast.errors import FormatError
from darkroast.formats.caffe import schema
from darkroast.formats.caffe.prototxt import parse_prototxt, read_prototxt, write_prototxt
from tests.support.shared import SHARED, needs_shared

NET = """name: "caf\\303\\251 \\"net\\""  # a comment
layer {
  name: 'conv' type: "Convo" "lution"; bottom: ["a", "b"],
  convolution_param: < num_output: 0x10 kernel_size: [3, 010] bias_term: f engine: 1
    weight_filler { std: 1e-2f mean: -.5 } >
  include { phase: TEST }
}
"""


def parse(text):
    return parse_prototxt(text, "NetParameter", Path("net.prototxt"))


def test_agrees_with_protobufs_own_reader():
    assert parse(NET).message == text_format.Parse(NET, schema.new("NetParameter"))


@needs_shared
def test_agrees_with_protobufs_own_reader_on_bvlcs_nets():
    paths = [
        p
        for p in (SHARED / "caffe/corpus/BVLC+caffe").rglob("*.prototxt")
        if "solver" not in p.name
    ]
    assert len(paths) > 10
    for path in paths:
        theirs = text_format.Parse(
            path.read_text(), schema.new("NetParameter"), allow_unknown_field=True
        )
        assert read_prototxt(path, "NetParameter").message == theirs, path


def test_what_is_written_reads_back(tmp_path):
    write_prototxt(tmp_path / "net", parse(NET).message)
    assert read_prototxt(tmp_path / "net", "NetParameter").message == parse(NET).message


def test_takes_what_cplusplus_takes_and_python_does_not():
    layer = parse("layer { loss_weight: - 2 convolution_param { bias_term: 0x1 } }").message.layer[
        0
    ]
    assert (layer.loss_weight, layer.convolution_param.bias_term) == ([-2], True)


@pytest.mark.parametrize(
    "saved",
    [
        NET.replace("\n", "\r\n").encode(),
        NET.replace("\n", "\r").encode(),
        NET.encode("utf-8-sig"),
        NET.encode("utf-16"),
        NET.replace("a comment", "卷积层").encode("gbk"),
        NET.replace("  ", "\t\u00a0").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_alike(saved, tmp_path):
    (tmp_path / "net").write_bytes(saved)
    document = read_prototxt(tmp_path / "net", "NetParameter")
    assert document.message == parse(NET).message
    assert document.place.line_of("layer", "convolution_param", "weight_filler", "std") == 5


@pytest.mark.parametrize(
    ("written", "meant"),
    [(r"data\train_lmdb", r"data\train_lmdb"), (r"C:\x1\07", r"C:\x1\07"), (r"a\\new", r"a\new")],
)
def test_a_windows_path_keeps_its_backslashes(written, meant):
    net = parse(f'layer {{ data_param {{ source: "{written}" }} }}').message
    assert net.layer[0].data_param.source == meant


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ('\nlayer {\n name: "a"\n', 2, "never closed"),
        ("layer { }\n}", 2, "found '}'"),
        ('layer {\n name "a" }', 2, "expected ':'"),
        ('layer {\n name: "a\n}', 2, "plain quotes"),
        ("layer {\n name: \u201ca\u201d }", 2, "plain quotes"),
        ("layer {\n type: ReLU }", 2, 'type: "ReLU"'),
        ("layer {\n loss_weight: 0,5 }", 2, "decimals with a point"),
        ("layer {\n convolution_param { num_output: -1 } }", 2, "out of range"),
        ("layer {\n convolution_param { num_output: 1.5 } }", 2, "whole number"),
        ('layer { name: "a"\n\n name: "b" }', 3, "given twice, here and on line 1"),
        ("layer: 3", 1, "layer { ... }"),
        ("a {" * 1000, 1, "nested over"),
    ],
)
def test_a_syntax_error_names_its_line_and_fix(text, line, words):
    with pytest.raises(FormatError) as error:
        parse(text)
    assert str(error.value).startswith(f"net.prototxt:{line}: ")
    assert words in str(error.value)


def test_unknown_names_are_all_listed_with_the_nearest_known():
    text = "layer {\n pooling_param { kernal_size: 2\n pool: AVG }\n zzz { a { b: [1, 2] } } }"
    found = [(error.line, error.fix) for error in parse(text).place.all_unknown()]
    assert found[:2] == [(2, "did you mean 'kernel_size'?"), (3, "use one of MAX, AVE, STOCHASTIC")]
    assert [line for line, _ in found[2:]] == [4]
