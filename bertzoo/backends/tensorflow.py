"""TensorFlow."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from bertzoo.backends import Tensor, plain, xla_programs

# For so few, as in generation, a CPU takes longer to round the weights than to multiply them.
_FEW_ROWS = 32


class Backend(plain.Backend):
    def use_full_float32(self) -> None:
        tf.config.experimental.enable_tensor_float_32_execution(False)

    def project(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        rows = x.shape[:-1].num_elements()
        if x.dtype != tf.float32 and rows and rows <= _FEW_ROWS and not self.accelerators():
            return tf.cast(self.project(tf.cast(x, tf.float32), kernel, bias), x.dtype)
        # One large product; tf.matmul would broadcast the kernel over the rows.
        return tf.tensordot(x, tf.cast(kernel, x.dtype), 1) + tf.cast(bias, x.dtype)

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return tf.gather(_with_dense_gradient(tf.convert_to_tensor(table)), indices)

    def take_in_rows(self, x: Tensor, positions: Tensor) -> Tensor:
        return tf.gather(_with_dense_gradient(x), positions, batch_dims=1)

    def scan(
        self, step: plain.Step, state: plain.TensorTuple, inputs: plain.TensorTuple
    ) -> plain.TensorTuple:
        # Keras's does not state its number of steps, without which XLA has no gradient for it.
        return tf.scan(step, inputs, state)

    def compile_inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        # One trace serves every shape; XLA then compiles for each.
        return xla_programs.compiled(function, specs=_any_size)

    def compile_decoder(self, model: keras.Model, function: plain.Reading) -> plain.Decoder:
        @xla_programs.compiled
        def step(inputs: dict[str, Tensor], cache: list[tf.Variable]) -> Tensor:
            outputs, written = function(inputs, [each.read_value() for each in cache])
            for variable, value in zip(cache, written, strict=True):
                variable.assign(value)  # XLA writes a variable in place, but not a tensor
            return outputs

        def start(cache: list[Tensor]) -> plain.Function:
            variables = list(map(tf.Variable, cache))
            return lambda inputs: step(inputs, variables)

        return start

    def as_inputs(self, *numbers: float) -> Sequence[Any]:
        if not self.compiles_training:
            return numbers
        return [tf.Variable(float(number), trainable=False) for number in numbers]

    def dataset(self, batches: keras.utils.PyDataset) -> Any:
        # Keras would take the shapes of the first two batches for those of all.
        signature = keras.tree.map_structure(
            lambda array: tf.TensorSpec([None] * array.ndim, array.dtype), batches[0]
        )
        dataset = tf.data.Dataset.from_generator(batches.__iter__, output_signature=signature)
        if self.replicas().count == 1:
            return dataset
        return tf.distribute.get_strategy().distribute_datasets_from_function(lambda _: dataset)

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        if self.replicas().count > 1:
            kind = {keras.optimizers.AdamW: ReplicatedAdamW, keras.optimizers.Lamb: ReplicatedLamb}[
                kind
            ]
        return kind(**options)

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

    @property
    def compiles_training(self) -> bool:
        return self.replicas().count == 1  # Keras has no XLA across replicas

    def prepare_to_fit(self, model: keras.Model, batch: Any) -> None:
        if self.replicas().count > 1:
            # Keras would build the loss and metrics on the mean of the replicas' token ids.
            tensors = keras.tree.map_structure(tf.constant, batch)
            tf.distribute.get_strategy().run(model.test_step, (tensors,))
        elif model.jit_compile and model.steps_per_execution == 1 and not model.train_function:
            # As Keras's own, which would leave one more program in memory for each `fit`.
            strategy = model.distribute_strategy
            step = xla_programs.compiled(
                lambda data: strategy.run(model.train_step, (data,)), reduce_retracing=True
            )
            model.train_function = lambda batches: step(next(batches))

    def replica_number(self) -> Any:
        context = tf.distribute.get_replica_context()
        return tf.cast(context.replica_id_in_sync_group, tf.uint32) if context else 0

    def mean_over_replicas(self, x: Tensor) -> Tensor:
        if self.replicas().count == 1:
            return x
        return tf.distribute.get_replica_context().all_reduce("MEAN", x)

    def agree_on(self, gradients: list[Tensor]) -> list[Tensor]:
        return self.mean_over_replicas(list(gradients))

    def when(self, condition: Callable[[], Tensor], action: Callable[[], None]) -> None:
        if self.replicas().count == 1:
            return super().when(condition, action)

        def on_all(
            strategy: tf.distribute.Strategy,
        ) -> None:  # replicas cannot meet inside a branch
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


class ClipsTheSum(keras.optimizers.Optimizer):
    """Keras clips each replica's gradient, and then adds them up.

    So give each the mean, and clip that to its share of the limit.
    """

    def __init__(self, *args: Any, global_clipnorm: float | None = None, **options: Any) -> None:
        share = global_clipnorm and global_clipnorm / Backend().replicas().count
        super().__init__(*args, global_clipnorm=share, **options)
        self.limit = global_clipnorm

    def apply(self, grads: list[Tensor], trainable_variables: Any = None) -> None:
        super().apply(Backend().agree_on(grads), trainable_variables)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"global_clipnorm": self.limit}


@plain.saved_as("AdamW")
class ReplicatedAdamW(ClipsTheSum, keras.optimizers.AdamW):
    pass


@plain.saved_as("Lamb")
class ReplicatedLamb(ClipsTheSum, keras.optimizers.Lamb):
    pass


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


def _any_size(inputs: dict[str, Any]) -> dict[str, tf.TensorSpec]:
    """Ids may come in any shape. Vectors and spellings keep their width."""
    return {
        name: tf.TensorSpec(
            [None] * (array.ndim - 1) + [None if array.dtype.kind in "ib" else array.shape[-1]],
            array.dtype,
        )
        for name, array in inputs.items()
    }


@tf.custom_gradient
def _with_dense_gradient(table: Tensor) -> Any:
    """A sparse gradient lists a repeated id twice, which Adam and clipping then square apart."""
    return tf.identity(table), tf.convert_to_tensor
