"""The host's time at each stamp, as rows of struct wall_time."""

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer


class WallTimes(Observer["c.WallTimes"]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, c.observe_wall_times, c.WallTimes())
