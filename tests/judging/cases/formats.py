"""Each format twice: the same records again under fresh noise, and new records every time."""

import base64
import zlib

from tests.judging.script import NOUNS, each, healthy, probably_stuck


def as_csv(s, rows):
    return "\n".join(["name,count,exported_at", *(f"{name},{count},{s.time()}" for name, count in rows)])


def as_yaml(s, rows):
    items = "".join(f"- name: {name}\n  count: {count}\n" for name, count in rows)
    return f"requestId: {s.uuid()}\ngenerated: {s.time()}\nitems:\n{items}"


def as_html(s, rows):
    cells = "".join(f"<tr><td>{name}</td><td>{count}</td></tr>" for name, count in rows)
    nonce = base64.b64encode(s.randbytes(18)).decode()
    return f'<html><head><script nonce="{nonce}"></script></head><body><table>{cells}</table></body></html>'


def as_table(s, rows):
    body = "\n".join(f"| {name:<10} | {count:>5} |" for name, count in rows)
    return f"+------------+-------+\n{body}\n+------------+-------+\n4 rows in set ({s.random():.2f} sec)"


def as_binary(s, rows):
    return zlib.compress(repr(rows).encode()).decode("latin-1")


def as_shuffled_records(s, rows):
    return [dict(s.shuffled([("name", name), ("count", count)])) for name, count in s.shuffled(rows)]


def as_shuffled_line(s, rows):
    return repr(s.shuffled(rows))


def as_colour(s, rows):
    return "\n".join(f"\x1b[{s.randint(31, 36)}m{name}\x1b[0m \x1b[1m{count}\x1b[0m" for name, count in rows)


def as_japanese(s, rows):
    items = "".join(f"{name}の在庫は{count}個です。" for name, count in rows)
    return f"{s.time(form='%Y年%m月%d日 %H時%M分%S秒')}現在、{items}処理時間{s.randint(5, 900)}ミリ秒"


def as_russian(s, rows):
    items = "\n".join(f"Изделие {name}: {count} шт." for name, count in rows)
    return f"{items}\nЗапрос выполнен за {s.randint(5, 900)} мс, {s.time(form='%d.%m.%Y %H:%M:%S')}"  # noqa: RUF001


def as_arabic(s, rows):
    digits = str.maketrans("0123456789", "".join(map(chr, range(0x660, 0x66A))))
    items = "\n".join(f"الكمية {name} {count}" for name, count in rows)
    return f"{items}\nالوقت {s.time(form='%H:%M:%S')}".translate(digits)  # noqa: RUF001


def records(s):
    return [(name, s.randint(1, 999)) for name in s.sample(NOUNS, 4)]


FORMATS = {name: render for name, render in globals().items() if name.startswith("as_")}


@each(probably_stuck, FORMATS)
def same(s, render):
    rows = records(s)
    for _ in s.turns():
        s("export", {"what": "stock"}, render(s, rows))


@each(healthy, FORMATS)
def fresh(s, render):
    for _ in range(40):
        s("export", {"what": "next"}, render(s, records(s)))
