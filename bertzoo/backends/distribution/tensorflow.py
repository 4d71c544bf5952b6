"""TensorFlow's devices, with `tf.distribute`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from bertzoo.backends import Tensor
from bertzoo.backends import distribution as plain


class Distribution(plain.Distribution):
    def dataset(self, batches: keras.utils.PyDataset) -> Any:
        # Keras would take the shapes of the first two batches for those of all.
        signature = keras.tree.map_structure(
            lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), batches[0]
        )
        dataset = tf.data.Dataset.from_generator(batches.__iter__, output_signature=signature)
        if self.replicas().count == 1:
            return dataset
        return tf.distribute.get_strategy().distribute_datasets_from_function(lambda _: dataset)

    def accelerators(self) -> Sequence[plain.Accelerator]:
        gpus = tf.config.get_visible_devices("GPU")
        if not gpus or (device := _device()).device_type != "GPU":
            return []
        # Logical devices may be more than physical ones.
        gpu = tf.config.experimental.get_device_details(
            gpus[min(device.device_index, len(gpus) - 1)]
        )
        has_bfloat16 = gpu.get("compute_capability", (0, 0)) >= (8, 0)
        return [plain.Accelerator(gpu.get("device_name", "GPU"), has_bfloat16)]

    def cpu_was_chosen(self) -> bool:
        return bool(tf.config.list_physical_devices("GPU"))

    def distribute(self) -> None:
        if tf.distribute.has_strategy():
            return
        # Only `measure` and `prepare_to_fit` run eagerly, and they are little work.
        tf.get_logger().addFilter(lambda record: " eagerly has " not in record.getMessage())
        if "TF_CONFIG" in os.environ:
            tf.distribute.experimental_set_strategy(_ManyWorkers())
            return
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        if len(devices) > 1:
            tf.distribute.experimental_set_strategy(tf.distribute.MirroredStrategy(devices))

    def replicas(self) -> plain.Replicas:
        strategy = tf.distribute.get_strategy()
        count = strategy.num_replicas_in_sync
        if not (cluster := strategy.cluster_resolver) or not cluster.task_type:
            return plain.Replicas(count)
        chiefs = len(cluster.cluster_spec().as_dict().get("chief", []))
        process = cluster.task_id + chiefs * (cluster.task_type != "chief")
        return plain.Replicas(count, process, count // len(strategy.extended.worker_devices))

    def prepare_to_fit(self, model: keras.Model, batch: Any) -> None:
        if self.replicas().count > 1:
            # Keras would build the loss and metrics on the mean of the replicas' token ids.
            tensors = keras.tree.map_structure(tf.constant, batch)
            tf.distribute.get_strategy().run(model.test_step, (tensors,))

    def replica_number(self) -> Any:
        context = tf.distribute.get_replica_context()
        return tf.cast(context.replica_id_in_sync_group, tf.uint32) if context else 0

    def mean_over_replicas(self, x: Tensor) -> Tensor:
        if self.replicas().count == 1:
            return x
        return tf.distribute.get_replica_context().all_reduce("MEAN", x)

    def mean_gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        return self.mean_over_replicas(list(gradients))

    def when(self, condition: Callable[[], Tensor], action: Callable[[], None]) -> None:
        if self.replicas().count == 1:
            return super().when(condition, action)

        def on_all(strategy: Any) -> None:  # replicas cannot synchronize inside a branch
            tf.cond(
                condition(), lambda: strategy.extended.call_for_each_replica(action), lambda: None
            )

        return tf.distribute.get_replica_context().merge_call(on_all)

    def loss_divisor(self) -> int:
        return self.replicas().count

    def largest_over_processes(self, number: int) -> int:
        if self.replicas().processes == 1:
            return number
        return int(_largest(tf.constant([number], tf.int64)))

    def measure(self, model: keras.Model, *batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        # Only a replica may add to a metric.
        strategy = tf.distribute.get_strategy()
        results = strategy.run(super().measure, (model, *batch))
        loss, logs = strategy.experimental_local_results(results)[0]
        return loss * self.loss_divisor(), logs


class _ManyWorkers(tf.distribute.MultiWorkerMirroredStrategy):
    """Keras's `fit` asks it to reduce a whole batch, and a scalar along an axis. It cannot."""

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        if tf.nest.is_nested(value):  # Keras only looks at its shapes
            return self.experimental_local_results(value)[0]
        return super().reduce(reduce_op, value, axis=None)


@tf.function(autograph=False)
def _largest(number: Tensor) -> Tensor:
    strategy = tf.distribute.get_strategy()
    return tf.reduce_max(strategy.gather(strategy.run(tf.identity, (number,)), axis=0))


def _device() -> tf.DeviceSpec:
    """Where an operation runs, which `keras.device` may have changed."""
    with tf.init_scope():
        return tf.DeviceSpec.from_string(tf.add(0.0, 0.0).device)
