"""A run's states. Every move between them is in this one table."""

from enum import StrEnum


class Status(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"
    COMPLETED = "completed"


class Event(StrEnum):
    CALL = "call"
    PROGRESS = "progress"  # The application reports a milestone.
    PAUSE = "pause"
    STOP = "stop"
    LAPSE = "lapse"  # A timed pause has run out.
    RESUME = "resume"
    COMPLETE = "complete"


TRANSITIONS: dict[Status, dict[Event, Status]] = {
    Status.RUNNING: {
        Event.PAUSE: Status.PAUSED,
        Event.STOP: Status.STOPPED,
        Event.COMPLETE: Status.COMPLETED,
    },
    Status.PAUSED: {Event.STOP: Status.STOPPED, Event.LAPSE: Status.RUNNING, Event.RESUME: Status.RUNNING},
    Status.STOPPED: {Event.RESUME: Status.RUNNING},
    Status.COMPLETED: {Event.CALL: Status.RUNNING, Event.PAUSE: Status.PAUSED, Event.STOP: Status.STOPPED},
}


def move(status: Status, event: Event) -> Status:
    """An event that the table does not list for a state leaves the run in it."""
    return TRANSITIONS[status].get(event, status)
