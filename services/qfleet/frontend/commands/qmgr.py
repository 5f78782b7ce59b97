"""`qmgr`: creates, changes and shows servers, queues and nodes."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from qfleet.client.session import Session
from qfleet.frontend.failures import CommandFailed, UsageError, describe, exit_status
from qfleet.frontend.invocation import Invocation, to_bytes
from qfleet.frontend.options import parse_options
from qfleet.frontend.qmgr import actions
from qfleet.pbs.qmgr import QmgrSyntaxError, Statement, Target, parse_qmgr
from qfleet.pbs.text_files import decode_text
from qfleet_schemas.errors import QfleetError, Unreachable
from qfleet_schemas.fields import one_line

HELP = """\
usage: qmgr [-a] [-e] [-c statements] [server]

Creates, changes and shows servers, queues and nodes. Without -c, statements come from standard input.
A syntax error anywhere changes nothing. The exit status is that of the first statement refused.

  create|delete  queue|node         NAME,... [ATTRIBUTE=VALUE,...]
  set            server|queue|node  [NAME,...] ATTRIBUTE =|+=|-= VALUE,...
  unset          server|queue|node  [NAME,...] ATTRIBUTE,...
  list|print     server|queue|node  [NAME,...] [ATTRIBUTE,...]

Verbs and objects can be cut to one letter. A NAME can be name@server; @server or @default means all.

  -a   stop at the first statement that is refused
  -e   echo each statement

example: qmgr -c 'create queue short queue_type=execution,enabled=true,started=true'
"""

MAX_INPUT_BYTES = 4 * 1024 * 1024


async def run(invocation: Invocation) -> int:
    options = parse_options(invocation.arguments, "aec:", unsupported="nz")
    if len(options.operands) > 1:
        raise UsageError("only one server can be named; a statement after -c needs quotes")
    server = invocation.session.address(options.operands[0] if options.operands else None)
    runner = _Runner(invocation, replace(invocation.session, server=server), "-e" in options, "-a" in options)
    try:
        if "-c" in options:
            await runner.run_script(to_bytes("\n".join(options.all("-c"))))
        elif invocation.stdin_is_terminal:
            await _converse(invocation, runner)
        else:
            await runner.run_script(await invocation.read_stdin(MAX_INPUT_BYTES))
    except OSError as error:
        raise CommandFailed(f"standard input: {error.strerror}") from None
    return runner.status


async def _converse(invocation: Invocation, runner: "_Runner") -> None:
    while not runner.stopped:
        await invocation.err("Qmgr: ")
        if not (line := await invocation.read_line(MAX_INPUT_BYTES)):
            await invocation.err("\n")
            return
        await runner.run_script(line)


@dataclass
class _Runner:
    invocation: Invocation
    session: Session
    echo: bool
    stop_at_refusal: bool
    status: int = 0
    stopped: bool = False

    async def run_script(self, script: bytes) -> None:
        try:
            statements = await asyncio.to_thread(lambda: parse_qmgr(decode_text(script)))
        except QmgrSyntaxError as error:
            await self.invocation.complain(error.detail)
            self._fail(error.part)
            return
        for statement in statements:
            if self.echo:
                await self.invocation.out_lines(map(one_line, statement.text.splitlines()))
            if statement.verb == "quit":
                self.stopped = True
            else:
                await self._run_statement(actions.disambiguated(statement, self.session))
            if self.stopped:
                return

    async def _run_statement(self, statement: Statement) -> None:
        async for target in self._objects(statement):
            try:
                await self.invocation.out_lines(await actions.perform(statement, target, self.session))
            except QfleetError as error:
                await self._report(statement, target, error)

    async def _objects(self, statement: Statement) -> AsyncIterator[Target]:
        for written in statement.targets:
            try:
                targets = [] if self.stopped else await actions.each_object(statement, written, self.session)
            except QfleetError as error:
                await self._report(statement, written, error)
                continue
            for target in targets:
                if not self.stopped:
                    yield target

    async def _report(self, statement: Statement, target: Target, error: QfleetError) -> None:
        subject = f"obj={target.name or ''} svr={target.server or 'default'}"
        await self.invocation.err(
            one_line(f"qmgr {subject}: {describe(error)}") + f" (line {statement.line})\n"
        )
        if isinstance(error, Unreachable):
            # Later statements may rest on this one, and each would wait just as long.
            await self.invocation.complain("stopped; nothing after that was tried")
            self.stopped = True
            self._fail(exit_status(error))
        else:
            await self.invocation.complain(f"Error ({error.code.value}) returned from server")
            self._fail(1 if actions.only_reads(statement) else exit_status(error))

    def _fail(self, status: int) -> None:
        self.status = self.status or int(status)
        self.stopped |= self.stop_at_refusal
