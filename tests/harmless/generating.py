"""Random programs whose every operation is logged, and can be made to fail."""

import random
import re

# In these templates E is an expression, T a target, S a block, and ~ a place where the line may break.
EXPRESSIONS = (
    *("(E ~+ E)", "(E @ ~E)", "(-E)", "(E < E)", "(E < E ~<= E)", "(spy + (E in E))", "(spy + (not E))"),
    *("(E and ~E)", "(E or E)", "(E and E or E)", "(E ~if E ~else E)", "(E if not (E or E) else E)"),
    *("E(~E, ~k=E)", "E(*E, **{'k': E})", "(E~.to(~E))", "(E~.name)", "E[~E]", "E[E:E, 1]", "(w := E)"),
    *("spy([E, ~E], (E,), {1: E})", "spy(f'{E}')", "(lambda a, k=E: ~E)(E)", "spy(1.5, 'cuda', -1)"),
    *("spy([~E for a in V if E])", "spy(*(E for a, b in V ~for c in V))", "spy({1: E for a in V})"),
)
STATEMENTS = (
    *("T = E", "T = T = E", "T, T = E", "T += E", "T @= E", "E", "a: int = E", "assert spy + E or 1, E"),
    *("del E[E]", "b = 0.5\nb = spy + b", "if E:\nS", "if E and not E:\nS\nelif E < E < E:\nS\nelse:\nS"),
    *("for T in E:\nS\nelse:\nS", "for a, b in E:\nS\n    if E: break", "while E:\nS\n    break"),
    *("with E as T:\nS", "try:\nS\nexcept KeyError:\nS\nfinally:\nS", "class C:\nS"),
    "def f(a, b=E, c=spy):\nS\n    return E\nf(E)",
    "def g(a, b=spy, c=spy):\n    T = (yield E) or spy\nS\nspy(*g(E))",
    "match E:\n    case 1: E\n    case _ if E: E",
)
TARGETS = ("a", "b", "c", "V.name", "V[E]", "V[1:E]")


def program(seed):
    """Its source. The few draws that Python refuses, such as a walrus in the wrong place, are drawn again."""
    chooser = random.Random(seed)

    def fill(template, depth):
        def part(match):
            letter = match.group()
            if letter == "~":
                return chooser.choice(("", "", "\n  "))
            if letter == "V" or (letter == "E" and (depth > 3 or chooser.random() < 0.45)):
                return chooser.choice(("a", "b", "c", "spy"))
            if letter == "S":
                return "    " + block(depth + 1).replace("\n", "\n    ")
            return fill(chooser.choice(EXPRESSIONS if letter == "E" else TARGETS), depth + 1)

        return re.sub(r"\b[ETSV]\b|~", part, template)

    def block(depth):
        choices = STATEMENTS if depth < 2 else STATEMENTS[:10]
        return "\n".join(fill(chooser.choice(choices), depth) for _ in range(chooser.randint(1, 2)))

    while True:
        source = f"a = b = c = spy\n{block(0)}\n"
        try:
            compile(source, "program.py", "exec")
        except SyntaxError:
            continue
        return source


class Spy:
    def __init__(self, log, failing_step, number=0):
        vars(self).update(log=log, failing_step=failing_step, number=number)

    def note(self, operation, *operands):
        self.log.append((operation, self.number, [vars(o)["number"] for o in operands if type(o) is Spy]))
        if len(self.log) - 1 == self.failing_step:
            raise ValueError(operation)
        return Spy(self.log, self.failing_step, len(self.log))

    def __bool__(self):
        return self.note("bool").number % 3 != 0

    def __iter__(self):
        return iter([self.note("iter"), self.note("iter")])

    def __call__(self, *arguments, **keywords):
        return self.note("call", *arguments, *keywords.values())

    def __format__(self, _):
        return str(self.note("format").number)

    def __exit__(self, *_):
        self.note("exit")


_LOGGED = "add matmul iadd imatmul neg lt le eq contains getattr setattr getitem setitem delitem enter"
for _name in _LOGGED.split():
    setattr(Spy, f"__{_name}__", lambda self, *operands, name=_name: self.note(name, *operands))
