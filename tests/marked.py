"""Programs whose comments say what must be found.

`# at` and `# origin` mark the first finding's lines, `# at2` and `# origin2` the second's. The first line
of a program is `name: kind[/cause] [kind[/cause]] [dies]`; without `dies`, repair must carry it to its end.
"""

import textwrap

import pytest

from tensorsan.kinds import ERROR

KINDS = {
    "dtype": "dtype-mismatch",
    "device": "device-mismatch",
    "bad": "bad-device",
    "container": "wrong-container",
}


def each_of(text):
    programs = [part.partition("\n") for part in textwrap.dedent(text).split("\n== ")[1:]]
    cases = [
        pytest.param((head.split(":")[1].split(), body), id=head.split(":")[0]) for head, _, body in programs
    ]
    return pytest.mark.parametrize("program", cases)


def check(server, folder, program, *, repairs=True):
    words, source = program
    run = server.run_source(folder, source, repairs=repairs)
    expected = [word.partition("/") for word in words if word != "dies"]
    errors = [finding for finding in run.findings if finding.severity == ERROR or not expected]
    assert [finding.kind for finding in errors] == [KINDS[kind] for kind, _, _ in expected], run.summary()
    for number, (finding, (_, _, cause)) in enumerate(zip(errors, expected, strict=True), 1):
        suffix = str(number) if number > 1 else ""
        assert finding.at.line in run.lines(f"at{suffix}"), run.summary()
        assert (finding.origin and finding.origin.line) in (run.lines(f"origin{suffix}") or [None]), (
            run.summary()
        )
        assert finding.cause == (cause or finding.cause) and finding.help, run.summary()
    assert run.code == ("dies" in words or not repairs), run.summary()
    assert not run.notices, run.summary()
    return run
