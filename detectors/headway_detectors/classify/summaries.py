"""The one line about a result that may be stored: its shape, or the safe words of a failure's message."""

import re
from collections.abc import Callable

from msgspec import Raw

from headway_detectors.classify.payload import Payload
from headway_detectors.classify.reading import first_line, plain_words
from headway_detectors.classify.redaction import REDACTED, Redactor

_SUMMARY_LENGTH = 120
_PART = re.compile(r"""(?:(?<!\S)[(\[]?(?:"[^"]*+"|'[^']*+'|`[^`]*+`))?\S*+""")  # A word or a quotation.
_FRAMED = re.compile(r"""[(\["'`]{0,2}(.*?)[)\]"'`]{0,2}([.,:;!?]?)""")
_CLASS_NAME = re.compile(r"(?:[\w$]++\.)*+((?:[A-Z][a-z]{0,15}+){1,6}(?:Error|Exception))")
_SMALL_NUMBER = re.compile(r"-?\d{1,3}")
_BEFORE_A_NUMBER = frozenset({"", "status", "code", "http", "errno", "line", "column", "exit"})

# The words that are safe to keep from a failure's message or a URL's path. No list of patterns can know
# every secret, so text is kept only if it is made of these. Add no word that is also a person's name or a
# usual password, such as `admin`, `root` or `secret`.
_LONGEST = 80
_ENDINGS = ("s", "es", "d", "ed", "ing", "ly")
_SEPARATOR = re.compile(r"[ .]")
_VERSION = re.compile(r"v?\d\.\d|v\d{1,2}(?:(?:alpha|beta)\d?)?|oauth2|[a-z]{1,2}\d[a-z]?|[a-z]{1,2}")
_TEXT = """
    a abort about above accept access account acquire action activate activity add address after again
    against agent aggregate aggregation alert alias all allocate allow alpha already also although always
    am ambiguous amount an analysis analytics and annotation another answer anthropic any anything api app
    appear application apply appointment approve archive are aren't argument arithmetic array article
    artifact as ascii assert assertion asset assign assistant at attach attachment attempt attribute audio
    audit auth authenticate authentication author authorise authorization authorize availability available
    awk aws backend backup bad balance base bash basket batch be bearer because been before begin being
    belong below beta between billing binary bind blob block board body book booking bool boolean bot both
    bound branch break broken browse bucket budget buffer bug build built bulk busy but by byte cache
    calendar call callable campaign can can't cancel cancellation cancelled cannot capacity capture card
    cart case cast cat catalog categories category cause cd certificate change channel character charge
    chart chat check checkout chmod choice choose city claim class clause clear client close cloud cluster
    code codec collect collection column command comment commit company compare compatible compilation
    compile complete completion concurrent condition conditional config configuration configure conflict
    connect connection constant constraint contact contain content context continue contract conversation
    conversion convert copy core correct corrupt could couldn't count coupon course cp cpu crash create
    credential credit csv curl currency current cursor customer cut cycle daily dashboard data database
    dataset datasource date day db dead deadline deadlock deal debug declaration declare decline decode
    default define definition delete deliver delivery denied deny depend dependency deploy deployment
    deprecate depth describe destination detail detect determine device dict did didn't diff different
    dimension directory disable discount disk divide division dns do doc docker document does doesn't
    domain don't done down download draft driver drop du due duplicate duration during eacces each
    eaddrinuse echo econnrefused econnreset edit eexist either element else email embed embedding employee
    empty enable encode encounter end endpoint engine enoent enospc enotfound enough ensure enter entity
    entry environment eof eperm epipe equal errno error establish etimedout evaluate even event every
    exact example exceed except exception exchange execute execution exhaust exist exit expect expire
    explicit export expression extension extra extract fail failure false fatal fault feature fee feed
    feedback fetch few fewer field file filesystem filter find finish first fix flag flaky flight float
    flow flush folder follow for forbidden forecast foreign forgot form format found frame from full
    function further gateway gemini generate geocode get gift git give given global gone got grant graph
    graphql greater grep group grpc gzip had handle handshake happen has have head header health healthz
    help high history hit hook host hostname hotel hour how however html http https i id identifier
    identity if ignore illegal image implement import in inactive inbox incident include incoming
    incompatible incomplete incorrect indent indentation index indices info information ingest initialize
    input insert inside install instance instead instruction insufficient int integer integration
    integrity internal interpret interrupt into invalid inventory invitation invite invoice invoke io ip
    is isn't issue it item iterable its job js json jsonl just jwt key keyword kill known kv label lack
    large last later latest lead leading lease least length less level library limit line link list
    listing literal live ln load locate location lock log login logout long look lookup loop lose lost low
    ls made mail mailbox maintenance make malformed mandatory manual many map match max maximum mcp me
    mean measurement media meeting member memory menu merge message met meta metadata method metric might
    migration min minimum minute mismatch missing mix mkdir mode model moderation modified modify module
    monitor monthly more most move msearch much multiple must mv mysql name namespace near need negative
    neither network never new next nil no node non none nor not note nothing notification now npm null
    number oauth object obtain occur occurred occurrence of off offer offset ok old on once one only onto
    open openai operand operation operational operator option or order ordinal org organization original
    os other our out output outside over overflow overload overview overwrite own owner package page paid
    panic parameter parent parse parser part partial pass password patch path patient pattern pay payment
    payout peer pending people per perform perhaps permanent permission permit permitted person ping pip
    pipe pipeline place plain plan please pod pointer policy poll pool port position positional positive
    possible post precondition predicate present preview previous price primary prior privilege problem
    process product profile program programming progress project prompt properties property protocol
    provide provision proxy psql public publish pull purchase push put py pytest python queries query
    question queue quota quote raise range rank rate rating raw reach reachable read ready realtime reason
    receive recent recipe recognize recommendation record recursion reduce refer reference refresh refund
    refuse region register registry regular reject relation relative release remain reminder remote remove
    replace replacement reply repo report repositories repository request require requirement rerank
    reservation reset resolve resource respond response rest restart result resume retried retries retry
    return review revision revoke right rm role rollback room route row rpc rule run runbook runner
    running runtime sale same satisfy save scalar scan schedule schema scope score script sdk search seat
    second section sed see segmentation select send sensor sent series server service session set setting
    sh shall shape shell shipment shipping shop short should signal signature since size skip skipped slow
    small snapshot so socket some something soon sorry sort source space span specified specify speed
    split sql sse ssh ssl stack start stat state statement statistic status stderr stdin stdout step still
    stock stop stopped storage store str stream string stuck subject submit subquery subscriptable
    subscription substitution succeed success such sudo suggest summary supplied support suspend symbol
    symbolic sync syntax system table tag tail take taken tar target task tcp team tee template
    temporarily temporary tenant terminate text than that the their them then there these they thing this
    those though thread three throttle through throughput ticket time timeout tls to together token too
    tool topic total touch tr trace traceback track trailing transaction transcription transfer translate
    trigger true truncate try tuple two txn txt type unable under unexpected unicode unique unknown unless
    unpack unsupported unterminated until unzip up update upgrade upload upon upsert upstream uri url us
    usage use user utf valid validate validation value variable vector verification verify version very
    via view violate violation volume wait wallet want warn warning was wasn't watch wc we weather webhook
    went were wget what when where whether which while who whose why widget with within without won't work
    workflow workspace would write written wrong xargs xml yaml yet you you've your zero zone
"""
_WORDS = frozenset(_TEXT.split())


def shape_of(payload: Payload) -> str:
    data = payload.data
    if isinstance(data, dict):
        return "object with 1 field" if len(data) == 1 else f"object with {len(data)} fields"
    if isinstance(data, list):
        return "list of 1 item" if len(data) == 1 else f"list of {len(data)} items"
    if isinstance(data, Raw):
        return f"JSON, {len(data)} bytes"
    if payload.is_binary:
        return f"binary, {len(payload.raw)} bytes"
    if not payload.text or payload.text.isspace():
        return "blank"
    lines = payload.text.count("\n") + (not payload.text.endswith("\n"))
    return "1 line" if lines == 1 else f"{lines} lines"


def failure_summary(message: str, credential: str | None) -> str:
    """The words of the first line that are known to be safe. Empty if there are none."""
    redactor = Redactor()
    redactor.add_credential(credential or "")
    kept: list[str] = []
    previous = ""
    for part in filter(None, _PART.findall(redactor.text(first_line(message)))):
        framed = _FRAMED.fullmatch(part)
        word, stop = framed.groups() if framed else ("", "")
        is_code = (previous in _BEFORE_A_NUMBER or previous.endswith("error")) and _SMALL_NUMBER.fullmatch(
            word
        )
        if is_code or _is_safe_word(word) or part == "-":
            kept.append(part)
        elif named := _CLASS_NAME.fullmatch(word):
            kept.append(named[1] + stop)
        else:
            kept[-1:] = [*(one for one in kept[-1:] if not one.startswith(REDACTED)), REDACTED + stop]
        previous = word.lower() or part
    if all(part.startswith(REDACTED) for part in kept):
        return ""
    line = " ".join(kept)
    return line if len(line) <= _SUMMARY_LENGTH else line[: _SUMMARY_LENGTH - 3].rpartition(" ")[0] + "..."


def is_listed(word: str) -> bool:
    return word in _WORDS


def is_plain_segment(segment: str, knows: Callable[[str], bool] = is_listed) -> bool:
    """The same for a part of a path, which may also be a version."""
    return bool(_VERSION.fullmatch(segment)) or _is_safe_word(segment.lstrip("$.").replace(":", "."), knows)


def _is_safe_word(text: str, knows: Callable[[str], bool] = is_listed) -> bool:
    """Whether it is a known word in some form, or such words joined as in `rate_limit` or `NoSuchKey`."""
    if not 0 < len(text) <= _LONGEST:
        return False
    return all(any(map(knows, _stems(word))) for word in _SEPARATOR.split(plain_words(text).strip(" ")))


def _stems(word: str) -> list[str]:
    stems = [word]
    for ending in _ENDINGS:
        if word.endswith(ending) and len(stem := word.removesuffix(ending)) > 2:
            stems += [stem, stem + "e"] if ending == "ing" else [stem]
    return stems + [stem[2:] for stem in stems if stem.startswith(("un", "re")) and len(stem) > 5]
