"""What is remembered of a conversation between its requests. It is stored: new fields go last."""

from msgspec import Struct

from headway_detectors.verdict import ALLOW, Verdict


class LatestTurn(Struct, frozen=True, array_like=True, gc=False):
    """The latest turn that has been read, by which the conversation's next request is recognised."""

    key: bytes = b""  # Of what the model said.
    index: int = -1  # Where it stood in the history.
    dropped: int = 0  # Messages that have left the history before it.
    previous_key: bytes = b""
    call_ids: tuple[bytes, ...] = ()  # Of the latest turns, since some servers use ids again.
    is_unique: bool = False  # Its call id tells it from the same call in another conversation.


class Awaited(Struct, frozen=True, array_like=True, gc=False):
    """A call whose result will come alone, because the provider keeps the history."""

    id: bytes
    tool: str
    call: bytes
    question: bytes


class KeptHistory(Struct, frozen=True, array_like=True, gc=False):
    """The messages that a provider keeps, up to and with one of its answers."""

    length: int = 0  # Counted from where Headway joined, if it did not see the start.
    notes_key: bytes = b""  # The conversation's key in the store of notes, if it may be sent whole again.
    is_altered: bool = False  # The client got another version of that answer: a wrap-up, or one cut short.
    awaits_provider: bool = False  # Only results may follow it.


class Chain(Struct, frozen=True, array_like=True, gc=False):
    """Where a conversation stands whose history the provider keeps."""

    link: bytes = b""  # What its next request will name as that which it goes on from.
    request: bytes = b""  # The latest, to know it when it is sent again.
    awaited: tuple[Awaited, ...] = ()
    reply: bytes = b""  # The id of the latest answer.
    said: bytes = b""  # Its key as a turn, by which the history is known if the client sends it whole.
    before: KeptHistory = KeptHistory()  # The latest request went on from this,
    after: KeptHistory = KeptHistory()  # and the next will from this.


class Note(Struct, frozen=True, array_like=True, gc=False):
    """A note that the client never saw, and that must be put back into each later request."""

    index: int
    anchor: bytes  # Of the message that it follows.
    text: str
    is_wrap_up: bool = False
    opening: bytes = b""  # Of the history in which it has this index.
    is_shelved: bool = False  # It has moved or gone since, but a fork may still have it here.


class WrapUp(Struct, frozen=True, array_like=True, gc=False):
    """The last turn that follows a stop."""

    halt: Verdict = ALLOW
    tries: int = 0
    is_given: bool = False  # Or on its way.


class Conversation(Struct, frozen=True, array_like=True, gc=False):
    opening: bytes = b""
    latest_turn: LatestTurn = LatestTurn()
    chain: Chain = Chain()
    verdict: Verdict = ALLOW  # On the latest turn; a retry gets it again.
    advice: Verdict = ALLOW  # On the latest answer, waiting for the next request.
    answered: bool = False  # The latest request was.
    after_calls: bool = False  # The latest turn called tools.
    heard: tuple[bytes, ...] = ()  # The latest user messages.
    lifts: int = 0  # Halts that a message has lifted with no progress since.
    lifted_at: int = 0  # The lane's attempt at the latest of them.
    cautioned_at: int = 0  # The attempt at which the model was told to leave a tool alone.
    wrap_up: WrapUp = WrapUp()
    degenerate: int = 0  # Answers in a row that were.
    rerun: int = 0  # Tells its steps from those of an earlier conversation that began in the same way.
    restarts: int = 0  # Unused. It keeps its place in the stored array.
    reply: bytes = b""  # The key of the latest answer, if its call id tells it from any other.
    answered_at: float = 0.0  # When that answer ended, and so when its calls began.


# What a run keeps across its conversations.
#
# A round begins whenever an agent starts afresh, where no lane's window can follow it: in a new conversation,
# after a summary, on a message that follows finished work, or with its last calls missing from the history.

ROUNDS = "rounds"  # Stands for a lane in the halt of a loop that spans conversations.


class Exchange(Struct, frozen=True, array_like=True, gc=False):
    """What one request to a model and its answer brought to the run."""

    asked: float = 0.0
    pause: float = 0.0  # For how long the run had waited before it asked.
    counts: bool = False  # It is an agent's turn, and no mere question to a model.
    begins: bool = False  # A round.
    is_scheduled: bool = False  # It came after so long a rest that the run itself did not bring it about.
    is_news: bool = False
    has_new_numbers: bool = False  # And nothing else that is new. They may be a count, or noise.
    is_another_task: bool = False
    is_repeat: bool = False  # The history grew without the last answer's calls, and they were made again.
    concludes: bool = False  # A conversation that made steps has come to its own end.


class RecentExchanges(Struct, frozen=True, array_like=True, gc=False):
    """The latest exchanges, as far as the next is compared with them."""

    answered_at: float = 0.0
    is_open: bool = False  # That answer asked for something to be done.
    step_started: float = 0.0  # The latest start of a step.
    tasks: tuple[bytes, ...] = ()  # Openings that came from outside the run.
    asking: bytes = b""  # Calls, with the words that they answered,
    size: int = 0  # and the size of that request.


class Idling(Struct, frozen=True, array_like=True, gc=False):
    """Exchanges that brought nothing new. News halves each sum."""

    since: float = 0.0
    exchanges: float = 0.0
    rounds: float = 0.0
    with_numbers: float = 0.0
    paused: float = 0.0  # Seconds.
    repeats: int = 0  # In a row.
    is_told: bool = False
    counted_at: float = 0.0


class Stuck(Struct, frozen=True, array_like=True, gc=False):
    """Conversations in a row that each began after the last was halted, and were halted too."""

    count: int = 0
    weight: float = 0.0
    opening: bytes = b""  # Of the latest,
    at: float = 0.0  # and when it was halted.


class Rounds(Struct, frozen=True, array_like=True, gc=False):
    idling: Idling = Idling()
    stuck: Stuck = Stuck()
    recent: RecentExchanges = RecentExchanges()
    latest: Exchange = Exchange()
    verdict: Verdict = ALLOW  # On the latest.
