"""`pipelines.imagenet` on eight logical CPU devices. It prints a line after its first step."""

import sys
from typing import Any

import tensorflow as tf

from keras_resnet.training.supervisor import Supervisor
from pipelines import imagenet

after_a_step = Supervisor.on_train_batch_end


def announcing(self: Supervisor, batch: int, logs: Any = None) -> None:
    if batch == 0:
        print(f"first step, after {self.progress.step}", flush=True)
    after_a_step(self, batch, logs)


if __name__ == "__main__":
    Supervisor.on_train_batch_end = announcing  # type: ignore[method-assign]
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 8)
    imagenet.main(sys.argv[1:])
