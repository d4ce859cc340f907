"""The demo corpus: English and Chinese phrases that this module generates from templates.

Chinese puts the time and the place before the verb, the year before the month, and the part of the
day before the hour, so a model has real reordering to learn.
"""

import random

from keras_transformer.text.cleaning import Pair


def _table(text: str) -> list[Pair]:
    return [(entry.rpartition(" ")[0], entry.rpartition(" ")[2]) for entry in text.split(", ")]


_MONTHS = "January February March April May June July August September October November December"
_NUMBERS = _table("two 两, three 三, four 四, five 五, six 六, seven 七, eight 八, nine 九, ten 十")
_DAYS = _table(
    "Monday 星期一, Tuesday 星期二, Wednesday 星期三, Thursday 星期四, Friday 星期五, "
    "Saturday 星期六, Sunday 星期日"
)
_PEOPLE = _table("I 我, you 你, he 他, she 她, we 我们, they 他们, Anna 安娜, Tom 汤姆")
_PLACES = _table(
    "in Beijing 在北京, in Shanghai 在上海, in London 在伦敦, in Paris 在巴黎, at home 在家, "
    "at the station 在车站, at the airport 在机场, at school 在学校, in the park 在公园"
)
_ACTIONS = _table(
    "have lunch 吃午饭, drink tea 喝茶, work 工作, read 看书, play football 踢足球, "
    "meet a friend 见朋友, study Chinese 学中文, sing 唱歌"
)
_GOODS = _table(
    "books 本书, tickets 张票, apples 个苹果, cups of coffee 杯咖啡, bottles of water 瓶水, "
    "shirts 件衬衫, chairs 把椅子, bicycles 辆自行车"
)
_CURRENCIES = _table("dollars 美元, euros 欧元, pounds 英镑, yuan 元")
_PARTS_OF_DAY = [
    ("in the morning", "上午", _table("seven 七, eight 八, nine 九, ten 十, eleven 十一")),
    ("in the afternoon", "下午", _table("one 一, two 两, three 三, four 四, five 五")),
    ("in the evening", "晚上", _table("six 六, seven 七, eight 八, nine 九, ten 十")),
]
_MINUTES = [("{} o'clock", "{}点"), ("half past {}", "{}点半"), ("a quarter past {}", "{}点一刻")]


def demo_pairs(count: int = 12_000, seed: int = 0) -> list[Pair]:
    """Generate `count` different English-Chinese pairs, in a random order that `seed` fixes."""
    if not 0 <= count <= 100_000:
        raise ValueError(f"`count` is from 0 to 100,000. Received: {count}")
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        english, chinese = rng.choice([_date, _meeting, _plan, _plan, _purchase, _price])(rng)
        pairs[english[0].upper() + english[1:]] = chinese
    return rng.sample(list(pairs.items()), count)


def _date(rng: random.Random) -> Pair:
    year, month, day = rng.randint(2015, 2030), rng.randint(1, 12), rng.randint(1, 28)
    return f"{_MONTHS.split()[month - 1]} {day}, {year}", f"{year}年{month}月{day}日"


def _time(rng: random.Random) -> Pair:
    part, part_zh, hours = rng.choice(_PARTS_OF_DAY)
    (hour, hour_zh), (form, form_zh) = rng.choice(hours), rng.choice(_MINUTES)
    return f"at {form.format(hour)} {part}", part_zh + form_zh.format(hour_zh)


def _when(rng: random.Random) -> Pair:
    day = rng.choice(_DAYS) if rng.random() < 0.6 else _date(rng)
    time = _time(rng)
    if rng.random() < 0.5:
        return f"on {day[0]}", day[1]
    return f"{time[0]} on {day[0]}", day[1] + time[1]


def _amount(rng: random.Random) -> Pair:
    currency, currency_zh = rng.choice(_CURRENCIES)
    digit, digit_zh = rng.choice(_NUMBERS[:-1])
    unit, unit_zh = rng.choice(_table("hundred 百, thousand 千, million 百万"))
    if rng.random() < 0.5:
        number = rng.randint(2, 60)
        return f"{number} {currency}", f"{number}{currency_zh}"
    return f"{digit} {unit} {currency}", f"{digit_zh}{unit_zh}{currency_zh}"


def _meeting(rng: random.Random) -> Pair:
    when, place = _when(rng), rng.choice(_PLACES)
    return f"the meeting is {place[0]} {when[0]}.", f"会议{when[1]}{place[1]}举行。"


def _plan(rng: random.Random) -> Pair:
    who, action, place = rng.choice(_PEOPLE), rng.choice(_ACTIONS), rng.choice(_PLACES)
    when = _when(rng)
    rest, chinese = f"{action[0]} {place[0]} {when[0]}", f"{who[1]}{when[1]}会{place[1]}{action[1]}"
    if rng.random() < 0.3:
        return f"will {who[0]} {rest}?", f"{chinese}吗？"
    return f"{who[0]} will {rest}.", f"{chinese}。"


def _purchase(rng: random.Random) -> Pair:
    who, number, goods = rng.choice(_PEOPLE), rng.choice(_NUMBERS), rng.choice(_GOODS)
    amount = _amount(rng)
    return (
        f"{who[0]} bought {number[0]} {goods[0]} for {amount[0]}.",
        f"{who[1]}花{amount[1]}买了{number[1]}{goods[1]}。",
    )


def _price(rng: random.Random) -> Pair:
    number, goods, place = rng.choice(_NUMBERS), rng.choice(_GOODS), rng.choice(_PLACES[:4])
    amount = _amount(rng)
    return (
        f"{number[0]} {goods[0]} cost {amount[0]} {place[0]}.",
        f"{place[1]}，{number[1]}{goods[1]}要{amount[1]}。",
    )
