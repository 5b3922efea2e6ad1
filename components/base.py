"""Component decorators for the CPU and CUDA images."""

from kfp import dsl

from penwatch.kube.packages import CPU_IMAGE, GPU_IMAGE

# The images contain kfp and penwatch, so a pod installs nothing.
component = dsl.component(base_image=CPU_IMAGE, install_kfp_package=False)
torch_component = dsl.component(base_image=GPU_IMAGE, install_kfp_package=False)
