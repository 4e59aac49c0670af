"""The OpenFlow 1.3 shell: an os-ken application that carries out the core's messages."""

# os-ken's modules import each other in a circle that resolves only from this end.
import os_ken.base.app_manager  # noqa: F401
