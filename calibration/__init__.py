"""Camera geometry: the rig and its files, alignment, depth normalisation, and the calibration procedures."""

from typing import TYPE_CHECKING

from ..support.errors import require_opencv
from ..support.lazy import create_lazy_exports

with require_opencv():  # the Python API imports this package before any other that uses OpenCV
    from cv2 import resize  # noqa: F401  a partly uninstalled OpenCV still imports, but is empty

from .align import align_depth  # it starts Warp, with the kernel cache and without a banner

if TYPE_CHECKING:
    from .charuco.board import Board
    from .charuco.solve import solve_rig
    from .charuco.views import BoardViews
    from .files import read_calibration, write_calibration
    from .files.poses import read_camera_pose
    from .lens import deproject, project
    from .pose import Pose
    from .rig import Intrinsics, Rig
    from .targetless.check import check_alignment, refine_rotation
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = [
    "Board",
    "BoardViews",
    "Intrinsics",
    "Pose",
    "Rig",
    "align_depth",
    "check_alignment",
    "deproject",
    "project",
    "read_calibration",
    "read_camera_pose",
    "refine_rotation",
    "solve_rig",
    "write_calibration",
]
