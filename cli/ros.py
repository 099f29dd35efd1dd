"""`rgbd-saliency ros`, the ROS 2 node. Each of its options is also a ROS parameter."""

import inspect
from dataclasses import asdict, dataclass, fields, make_dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Context, Option

from ..support.console import print_message, show_spinner
from ..support.defaults import TRANSFORM_TIMEOUT_SECONDS
from ..support.errors import SaliencyError
from .config import Config, ConfigurableCommand, convert_setting
from .looks import LookOptions
from .messages import convert_parameters, print_notice
from .objects import ObjectOptions, parse_selector
from .options import Overwrite
from .signals import STOP, exit_immediately
from .sources import SourceOptions
from .stream import stream

if TYPE_CHECKING:
    from ..stream import SaliencyStream, Source

PANEL = "ROS"
ROS_ARGUMENTS = "--ros-args"
STREAM_OPTION_NAMES = "model", "engine", "precision", "slots", "frames", "near", "far", "smooth", "guided"
TOPIC_OPTION_NAMES = {"colour_topic", "depth_topic", "calibration", "depth_scale", "max_skew", "fps"}
LOOK_NAMES = [field.name for field in fields(LookOptions)]

StreamOptions: Any = make_dataclass(
    "StreamOptions",
    [
        (name, parameter.annotation, parameter.default)
        for name, parameter in inspect.signature(stream).parameters.items()
        if name in STREAM_OPTION_NAMES
    ],
    frozen=True,
)


@dataclass(frozen=True)
class NodeSourceOptions(SourceOptions):
    colour_topic: Annotated[
        str | None,
        Option(metavar="TOPIC", help="By default /camera/camera/color/image_raw.", rich_help_panel=PANEL),
    ] = None
    depth_topic: Annotated[
        str | None,
        Option(metavar="TOPIC|none", help="By default the camera's depth/image_rect_raw.", rich_help_panel=PANEL),
    ] = None
    reliable: Annotated[
        bool, Option(help="Subscribe with reliable QoS instead of sensor-data QoS.", rich_help_panel=PANEL)
    ] = False

    def __post_init__(self) -> None:
        """`open_source` validates the options, since ROS parameters may still change them."""

    @property
    def uses_topics(self) -> bool:
        return not (self.camera or self.bag or self.images or self.input)

    def open_source(self, node: Any) -> "Source":
        from ..ros import TopicSource
        from ..stream import read_calibration

        if not self.uses_topics:
            if len(self.camera or ()) > 1:
                raise BadParameter("A node has one camera. Start a node for each.", param_hint="--camera")
            self._reject_options("reliable", "topics")
            super().__post_init__()
            return self.open()[0]
        other_names = {field.name for field in fields(SourceOptions)} - TOPIC_OPTION_NAMES
        self._reject_options(" ".join(other_names), "other sources than topics")
        calibration = read_calibration(*self.calibration) if self.calibration else None
        options: Any = {"calibration": calibration, "depth_scale": self.depth_scale, "reliable": self.reliable}
        return TopicSource(node, self.colour_topic, self.depth_topic, self.max_skew, fps=self.fps, **options)


@dataclass(frozen=True)
class NodeOptions:
    target_frame: Annotated[
        str | None,
        Option(metavar="FRAME", help="Publish positions in this tf frame.", rich_help_panel=PANEL),
    ] = None
    transform_timeout: Annotated[
        float,
        Option(min=0, max=2, metavar="SECONDS", help="How long a frame waits for tf.", rich_help_panel=PANEL),
    ] = TRANSFORM_TIMEOUT_SECONDS
    frame_id: Annotated[
        str | None,
        Option(
            metavar="FRAME",
            help="The colour camera's frame. By default the input's, or camera_color_optical_frame.",
            rich_help_panel=PANEL,
        ),
    ] = None
    overwrite: Overwrite = False


class RosCommand(ConfigurableCommand):
    """Leaves the arguments from --ros-args onwards to ROS."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        index = args.index(ROS_ARGUMENTS) if ROS_ARGUMENTS in args else len(args)
        ctx.meta[ROS_ARGUMENTS] = args[index:]
        return super().parse_args(ctx, args[:index])


def ros(
    source_options: NodeSourceOptions,
    node_options: NodeOptions,
    stream_options: StreamOptions,  # pyright: ignore[reportInvalidTypeForm]
    look_options: LookOptions,
    object_options: ObjectOptions,
    context: Context,
    config: Config = None,
) -> None:
    """Run a ROS 2 node on a camera's topics, or on any other source. Set options with --ros-args -p NAME:=VALUE too."""
    STOP.action, STOP.is_normal_end = exit_immediately, True
    from ..ros.client import open_node
    from ..ros.parameters import declare_parameters, read_overrides
    from ..ros.result_messages import NODE_NAME

    groups = [source_options, node_options, stream_options, look_options, object_options]
    with open_node(NODE_NAME, context.meta[ROS_ARGUMENTS]) as node:
        names = [field.name for group in groups for field in fields(group)]
        overrides = _parse_parameters(context, read_overrides(node, names))
        groups = [_update_options(group, overrides) for group in groups]
        values = {name: value for group in groups for name, value in asdict(group).items()}
        descriptions = {option.name or "": getattr(option, "help", None) or "" for option in context.command.params}
        declare_parameters(node, values, descriptions, [*LOOK_NAMES, "follow"])
        _run_node(node, context, *groups)


def _run_node(
    node: Any,
    context: Context,
    source_options: NodeSourceOptions,
    node_options: NodeOptions,
    stream_options: Any,
    look_options: LookOptions,
    object_options: ObjectOptions,
) -> None:
    from ..ros import RosPublisher
    from ..ros.client import spin_node
    from ..ros.node_source import NodeSource
    from ..ros.on_demand import OnDemandStream
    from ..ros.parameters import watch_parameters
    from ..stream import SaliencyStream
    from ..stream.sinks.service import ServiceNotifier

    look, object_arguments = look_options.create_look(object_options.selects_objects), object_options.create_arguments()
    has_pose_file = bool(object_options.camera_pose)  # `target_frame` then only names the file's frame
    tf_frame = None if has_pose_file else node_options.target_frame
    source: Any = NodeSource(
        node, source_options.open_source(node), node_options.frame_id, tf_frame, node_options.transform_timeout
    )
    publisher = RosPublisher(node, node_options.target_frame, has_pose_file and not source_options.uses_topics)
    file_sinks = object_options.create_sinks(node_options.overwrite)
    sinks = [publisher, *file_sinks, *filter(None, [ServiceNotifier.from_environment()])]
    arguments = asdict(stream_options) | object_arguments | {"look": look, "paced": not source.live}
    with show_spinner("Loading"):
        if file_sinks or replace(object_options, follow=None).selects_objects:  # these need objects in every frame
            result_stream = SaliencyStream(source, outputs=(), sinks=sinks, **arguments)
        else:
            result_stream = OnDemandStream(source, publisher.needs_objects, sinks, **arguments)
    with result_stream:
        result_stream.files.add_inputs([look_options.background_file, context.params["config"]])
        watch_parameters(node, _ParameterHandler(context, result_stream, look_options, object_options).apply_values)
        STOP.action = result_stream.stop
        print_message(f"Engine: {result_stream.engine}")
        for notice in source.notices:
            print_notice(notice)
        print_message(f"Publishing {source.name} as {node.get_fully_qualified_name()}. Ctrl-C ends it.")
        try:
            with spin_node(node, result_stream.stop):
                result_stream.run()
        finally:
            print_notice(source.add_drops(result_stream.summary))


class _ParameterHandler:
    def __init__(
        self,
        context: Context,
        result_stream: "SaliencyStream",
        look_options: LookOptions,
        object_options: ObjectOptions,
    ) -> None:
        self._context, self._stream = context, result_stream
        self._look_options, self._object_options = look_options, object_options

    def apply_values(self, values: dict[str, Any]) -> str | None:
        """Applies all of `values`, or none and returns the reason."""
        try:
            values = _parse_parameters(
                self._context, {name: values[name] for name in values if name in self._context.params}
            )
            look_options = _update_options(self._look_options, values)
            object_options = _update_options(self._object_options, values)
            look = look_options.create_look(object_options.selects_objects)
            if "follow" in values:
                self._stream.follow(values["follow"] and parse_selector(values["follow"]))
        except BadParameter as error:
            return error.message
        except (SaliencyError, OSError) as error:
            return convert_parameters(str(error))
        self._stream.look, self._look_options, self._object_options = look, look_options, object_options
        return None


def _parse_parameters(context: Context, values: dict[str, Any]) -> dict[str, Any]:
    """Passes ROS parameters through the command's parser, so that they get the conversion and checks of options."""
    options, arguments = {option.name: option for option in context.command.params}, []
    for name, value in values.items():
        try:
            arguments += [] if value is None else convert_setting(name.replace("_", "-"), value, options[name])
        except ValueError as error:
            raise BadParameter(f"{error}.", param_hint=f"the ROS parameter {name}") from error
    parsed = context.command.make_context(context.info_name, arguments).params
    return {name: parsed[name] for name in values}


def _update_options(options: Any, values: dict[str, Any]) -> Any:
    return replace(options, **{field.name: values[field.name] for field in fields(options) if field.name in values})
