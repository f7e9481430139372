import json
import shutil

import onnx
import pytest
import torch

from tests.helpers import get_shared_path, run_cli
from tests.workspaces import edit_workspace, make_workspace, run, run_repro
from updatenet import UpdateNetError
from updatenet.support.checkpoints import extract_state_dict, read_checkpoint
from updatenet.trackers import DEMO_WEIGHTS, load_tracker

BACKBONE, HEAD = "nanotrack_backbone_sim.onnx", "nanotrack_head_sim.onnx"
VITTRACK = "weights/object_tracking_vittrack_2023sep.onnx"
DASIAMRPN = "golden/dasiamrpn_random_narrow.pth"


def read_state_dict(path):
    return extract_state_dict(path, read_checkpoint(path))


def save_weights(path, tensors):
    torch.save(tensors, path)
    return path


def copy_weights(name, destination):
    return shutil.copyfile(get_shared_path(f"weights/{name}"), destination)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("weights/FDSiamfc_15.pth", "e8e35f7b5ee00046"),
        ("weights/nanotrackv2.pth", "1f502ce99fc12333"),
        ("weights/nanotrackv3.pth", "2048d2e5b94a4efa"),
        (DASIAMRPN, "9c2981824c576457"),
        (VITTRACK, "d497b188438a5f97"),
    ],
)
def test_fingerprints_are_stable(name, expected):
    """Saved rules and stores name their tracker by these values."""
    assert load_tracker(get_shared_path(name)).fingerprint == expected


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("weights/FDSiamfc_15.pth", "backbone.conv3.0.weight"),
        ("weights/FDSiamfc_15.pth", "backbone.conv2.1.running_var"),
        ("weights/nanotrackv2.pth", "backbone.features.5.conv.5.fc.2.weight"),
        ("weights/nanotrackv3.pth", "ban_head.down_reg.0.weight"),
        (DASIAMRPN, "conv_cls1.weight"),
    ],
)
def test_errors_name_the_key_and_the_shapes(tmp_path, name, key):
    tensors = read_state_dict(get_shared_path(name))
    tensors[key] = tensors[key][:, 1:] if tensors[key].ndim > 1 else tensors[key][1:]
    with pytest.raises(UpdateNetError) as error:
        load_tracker(save_weights(tmp_path / "w.pth", tensors))
    assert f"w.pth: {key} has shape {tuple(tensors[key].shape)}; expected (" in str(error.value)

    del tensors[key]
    with pytest.raises(UpdateNetError, match=f"the key {key} is missing"):
        load_tracker(save_weights(tmp_path / "w.pth", tensors))


def test_a_variant_is_rejected_for_another_family():
    with pytest.raises(UpdateNetError, match="holds siamfc weights, not dasiamrpn-vot"):
        load_tracker(DEMO_WEIGHTS, "dasiamrpn-vot")


def test_only_the_makers_file_names_select_a_variant(tmp_path):
    tensors = read_state_dict(get_shared_path(DASIAMRPN))
    for name, factor in {"conv_r1": 20, "conv_cls1": 10, "conv_r2": 1, "conv_cls2": 1}.items():
        tensors[f"{name}.weight"] = torch.ones(factor * 256, 64, 3, 3)
        tensors[f"{name}.bias"] = torch.ones(factor * 256)
    path = save_weights(tmp_path / "w.pth", tensors)
    for name, size_rate in {"SiamRPNVOT.model": 0.45, "siamrpnotb.MODEL": 0.30}.items():
        path = path.rename(tmp_path / name)
        assert load_tracker(path).tuning.size_rate == size_rate
    for name in ("robotbin.pth", "pivot.pth", "vot.model", "not_SiamRPNVOT.model"):
        path = path.rename(tmp_path / name)
        with pytest.raises(UpdateNetError, match="dasiamrpn-vot or dasiamrpn-otb"):
            load_tracker(path)
    tracker = load_tracker(path, "dasiamrpn-otb")
    assert (tracker.tuning.size_rate, tracker.small_target_search) == (0.30, None)


def test_either_nanotrack_onnx_file_gives_the_maps_of_the_checkpoint():
    paths = [get_shared_path(f"weights/{name}") for name in (BACKBONE, HEAD, "nanotrackv2.pth")]
    from_backbone, from_head, reference = map(load_tracker, paths)
    assert from_backbone.weight_files == from_head.weight_files[::-1] == tuple(paths[:2])
    assert from_backbone.fingerprint == from_head.fingerprint
    search = 255 * torch.rand(1, 3, 255, 255, generator=torch.Generator().manual_seed(0))
    actual, expected = (
        tracker.match(tracker.embed(search)[:, None], tracker.embed(search[..., 64:191, 64:191]))
        for tracker in (from_head, reference)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_the_sibling_is_found_by_content_and_then_must_be_unique(tmp_path):
    backbone = copy_weights(BACKBONE, tmp_path / "my_backbone.onnx")
    (tmp_path / "unrelated.onnx").write_text("not a model")
    with pytest.raises(UpdateNetError, match=f"backbone only; put {HEAD} in the same directory"):
        load_tracker(backbone)
    head = copy_weights(HEAD, tmp_path / "a.onnx")
    assert load_tracker(backbone).weight_files == (backbone, head)
    copy_weights(HEAD, tmp_path / "b.ONNX")
    with pytest.raises(UpdateNetError, match=r"several files .* \(a\.onnx, b\.ONNX\)"):
        load_tracker(backbone)
    head = copy_weights(HEAD, tmp_path / "my_head.onnx")
    assert load_tracker(backbone).weight_files == (backbone, head)
    head.write_bytes(head.read_bytes()[:1000])
    with pytest.raises(UpdateNetError, match=r"my_head\.onnx: not an ONNX model"):
        load_tracker(backbone)


@pytest.mark.parametrize("length", [0, 1, 1000, 700_000])
def test_a_truncated_onnx_file_gives_one_line(tmp_path, clips, length):
    path = tmp_path / "w.onnx"
    path.write_bytes(get_shared_path(VITTRACK).read_bytes()[:length])
    assert "damaged" in run_cli("evaluate", clips, "--weights", path).error


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("697", torch.zeros(48, 47), r"697 has shape \(48, 47\); expected \(48, 48\)"),
        ("622", torch.full((6,), torch.nan), "622 holds NaN"),
        ("pos_embed_z", None, "not SiamFC, DaSiamRPN, NanoTrack or VitTrack weights"),
        ("blocks.3.norm1.bias", torch.zeros(48), r"keys unknown to vittrack: blocks\.3"),
    ],
)
def test_onnx_weights_are_validated(tmp_path, name, value, message):
    model = onnx.load(get_shared_path(VITTRACK))
    initializers = [tensor for tensor in model.graph.initializer if tensor.name != name]
    if value is not None:
        initializers.append(onnx.numpy_helper.from_array(value.numpy(), name))
    graph = onnx.helper.make_graph([], "edited", [], [], initializers)
    onnx.save(onnx.helper.make_model(graph), tmp_path / "w.onnx")
    with pytest.raises(UpdateNetError, match=rf"w\.onnx: {message}"):
        load_tracker(tmp_path / "w.onnx")


def test_external_data_is_not_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load(get_shared_path(VITTRACK))
    onnx.save(model, "w.onnx", save_as_external_data=True, location="w.data")
    with pytest.raises(UpdateNetError, match="refers to external data"):
        load_tracker("w.onnx")


def test_a_workspace_tracks_both_onnx_files(tmp_path):
    weights = get_shared_path(f"weights/{HEAD}")
    workspace = make_workspace(tmp_path, 2, 8, settings=["rule.kind=auto"], weights=weights)
    assert {path.stem for path in workspace.glob("weights/*.dvc")} == {BACKBONE, HEAD}
    assert "start" in run_repro(workspace, "start")
    for name in (BACKBONE, HEAD):
        path = workspace / "weights" / name
        content = path.read_bytes()
        path.write_bytes(content[:-1])
        assert "start" in json.loads(run(workspace, "dvc", "status", "--json", "start"))
        path.write_bytes(content)

    edit_workspace(workspace, {"tracker.weights": f"weights/{HEAD}"})
    assert "set tracker.weights to a directory" in run(workspace, "tasks.start", fails=True)
