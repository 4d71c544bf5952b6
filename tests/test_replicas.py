"""Two replicas against one: processes on the loopback address, or logical devices in one."""

import json
import shutil
import socket
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy

import bertzoo

import replica_jobs
import tiny
from test_resuming import before_batch, press_ctrl_c

pytestmark = pytest.mark.filterwarnings("ignore:.* has no trained")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def launch_variables(processes):
    """For each process, what the launcher of any backend would set."""
    if processes == 1:
        return [{"JAX_NUM_CPU_DEVICES": 2}]
    cluster = {"worker": [free_address(), free_address()]}
    return [
        {
            "KERAS_DISTRIBUTION_JOB_ADDRESSES": cluster["worker"][0],
            "KERAS_DISTRIBUTION_NUM_PROCESSES": "2",
            "KERAS_DISTRIBUTION_PROCESS_ID": str(rank),
            "WORLD_SIZE": "2",
            "RANK": str(rank),
            "TF_CONFIG": json.dumps(
                {"cluster": cluster, "task": {"type": "worker", "index": rank}}
            ),
        }
        for rank in range(2)
    ]


USUAL = 1 if keras.config.backend() == "tensorflow" else 2


@pytest.mark.parametrize("count", [USUAL, pytest.param(3 - USUAL, marks=pytest.mark.large)])
def test_two_replicas_reach_the_same_weights_as_one(checkpoint, gpt, tmp_path, count):
    if count == 1 and keras.config.backend() == "torch":
        pytest.skip("DDP has one process a device")
    source = checkpoint(num_hidden_layers=1)
    options, arguments = replica_jobs.JOBS["pretraining"]
    with pytest.raises(KeyboardInterrupt):
        bertzoo.presets.load(source, **options).fit(
            **arguments,
            batch_size=5,
            steps=4,
            validation_data=arguments["x"],
            learning_rate=1e-3,
            seed=0,
            verbose=0,
            checkpoint_dir=tmp_path / "begun",
            callbacks=[before_batch(1, press_ctrl_c)],
        )
    shutil.copytree(tmp_path / "begun", tmp_path / "copy")
    folders = [tmp_path / name for name in ("one", "first", "second")]
    for folder in folders:
        folder.mkdir()
    code = "import sys, replica_jobs; replica_jobs.main(*sys.argv[1:])"
    environment = {"PYTHONPATH": Path(__file__).parent, "CUDA_VISIBLE_DEVICES": "-1"}
    processes = [
        tiny.start_python(code, source, gpt, folder, tmp_path / "begun", **variables, **environment)
        for variables, folder in zip(launch_variables(count), folders[1:], strict=False)
    ]
    try:
        expected = replica_jobs.run_all(source, gpt, folders[0], tmp_path / "copy")
        for process in processes:
            logs = json.loads(tiny.finish(process).stdout.splitlines()[-1])
            assert logs == pytest.approx(expected, rel=1e-4)
    finally:
        for process in processes:
            process.kill()
    assert not list(folders[2].iterdir())  # only the first process writes
    for task in replica_jobs.JOBS:
        one, two = (
            safetensors.numpy.load_file(folder / task / "model.safetensors")
            for folder in folders[:2]
        )
        for name, weight in one.items():
            np.testing.assert_allclose(two[name], weight, atol=2e-5, err_msg=f"{task} {name}")
