"""Three batch servers' real decisions, joined by a network that may do anything but forge."""

import random
from collections import Counter
from contextlib import suppress

from deciding import NOW, Server

from qfleet.batch_server import arrivals, claims, departures, grants, guests
from qfleet_schemas.claims import ClaimNodes, ReleaseNodes
from qfleet_schemas.errors import Code, Error, QfleetError
from qfleet_schemas.jobs import Chunk, JobState, Result
from qfleet_schemas.moves import Cancel, Offer, ReportJobs, Verdict
from qfleet_schemas.runs import RunId, RunReport

GAVE_UP = QfleetError(Code.NOSERVER).as_reply()
CPUS = 2


class Site:
    """Any message that was ever sent may be delivered never, late, or any number of times."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.servers = {name: Server(name, CPUS) for name in ("east", "west", "north")}
        self.chunks = {
            self.servers[origin].submit(select=(Chunk(count=count),)): count
            for origin, count in [
                ("east", 1),
                ("east", 1),
                ("west", 1),
                ("east", 2),
                ("north", 2),
                ("west", 3),
            ]
        }
        self.jobs = list(self.chunks)
        self.sent = []
        self.claim_replies = {}
        self.released = set()
        self.accepted = set()
        self.refusals = set()
        self.starts = []

    def shake(self, steps):
        weights = {
            self.depart: 4,
            self.send_step: 5,
            self.deliver: 14,
            self.tend_claims: 4,
            self.report: 1,
            self.call_in: 0.3,
            Server.restart: 1,
        }
        for action in self.random.choices(list(weights), list(weights.values()), k=steps):
            with suppress(QfleetError):
                action(self.random.choice(list(self.servers.values())))
            self.check()

    def depart(self, server):
        job = self.random.choice(self.jobs)
        leader, *others = self.random.sample(list(self.servers.values()), self.chunks[job])
        if self.random.random() < (0.8 if others else 0.15):
            vnodes = "+".join(each.node.name for each in (leader, *others))
            server.run(job, vnodes, at=leader.name, elsewhere={each.node.name: each.name for each in others})
        else:
            server.move(job, leader.name)

    def send_step(self, server):
        if server.state.moves:
            step = server.decide(departures.next_step, self.random.choice(list(server.state.moves)))
            self.sent.append(step)
            if self.random.random() < 0.3:
                self.give_up(step)

    def give_up(self, step):
        self.sent.append(Cancel(move=step.move, floor=step.floor, reason=GAVE_UP))

    def tend_claims(self, server):
        for move in list(server.state.gatherings):
            requests = server.decide(claims.to_send, move)
            replies = {request.claim.server: self.claim_replies.get(request.claim) for request in requests}
            refusal = next((reply for reply in replies.values() if isinstance(reply, Error)), None)
            if refusal or self.random.random() < 0.2:
                server.decide(arrivals.conclude_gathering, move, refusal or GAVE_UP, NOW)
            elif all(replies.values()):
                granted = {name: reply.slots for name, reply in replies.items()}
                server.decide(arrivals.conclude_gathering, move, granted, NOW)
            else:
                self.sent += requests
        for claim in list(server.state.claims):
            if claim in self.released:
                server.decide(lambda state, claim=claim: state.claims.delete(claim))
            elif release := server.decide(claims.to_release, claim):
                self.sent.append(release)

    def deliver(self, _):
        if self.sent:
            self.receive(self.random.choice(self.sent[-self.random.choice([3, 10, len(self.sent)]) :]))

    def receive(self, message):
        match message:
            case ReportJobs(jobs=[job]):
                self.servers[job.origin].decide(guests.take_reports, job.server, message)
            case ClaimNodes(claim=claim):
                self.claim_replies[claim] = self.servers[claim.server].decide(grants.grant, message)
            case ReleaseNodes(claim=claim):
                self.servers[claim.server].decide(grants.release, message)
                self.released.add(claim)
            case Verdict(move=move):
                self.servers[move.source].decide(departures.settle, message, NOW)
            case Offer(move=move):
                if verdict := self.servers[move.destination].decide(arrivals.arrive, message, NOW):
                    self.sent.append(verdict)
            case Cancel(move=move):
                self.sent.append(self.servers[move.destination].decide(arrivals.cancel, message))

    def report(self, server):
        self.sent += [ReportJobs(jobs=(stored.job,)) for stored in server.state.jobs.values() if stored.guest]

    def call_in(self, server):
        for start in server.sync().start:
            self.starts.append(start.job.id)
            server.sync(RunReport(run=RunId.of(start.job), result=Result(exit_status=0)))

    def holders(self, job_id):
        def holds(server):
            job = server.stored_jobs().get(job_id)
            arrived = job and job.state is JobState.TRANSIT and (job_id, job.hop) in self.accepted
            return job and job.server == server.name and not arrived

        return list(filter(holds, self.servers.values()))

    def check(self):
        """Judges by stored rows, not by the servers' own sums."""
        in_use = Counter()
        for server in self.servers.values():
            for verdict in server.stored("verdicts"):
                if isinstance(verdict.outcome, Error):
                    self.refusals.add(verdict.outcome.code)
                else:
                    self.accepted.add((verdict.move.job, verdict.move.hop))
            for job in server.stored_jobs().values():
                if job.server == server.name and job.state is JobState.RUNNING:
                    in_use.update(slot.node for slot in job.run.slots)
        for job in self.jobs:
            assert len(self.holders(job)) == 1, f"{job} does not have exactly one holder"
            assert self.starts.count(job) <= 1, f"{job} started twice"
        assert max(in_use.values(), default=0) <= CPUS, "a node is overbooked"

    def heal(self):
        """Lets every service finish its work, delivers all old messages once more, and runs what is left."""
        self.settle_down()
        for message in self.sent[::-1]:
            with suppress(QfleetError):
                self.receive(message)
        self.check()
        for server in self.servers.values():
            assert not server.state.occupancy.on_host(server.node.name), "a claim has leaked"
        for job in self.jobs:
            [holder] = self.holders(job)
            if holder.job(job).state is JobState.QUEUED:
                others = [server for server in self.servers.values() if server is not holder][
                    : self.chunks[job] - 1
                ]
                vnodes = "+".join(each.node.name for each in (holder, *others))
                holder.run(job, vnodes, elsewhere={each.node.name: each.name for each in others})
                self.settle_down()
            if holder.name != holder.job(job).origin:
                self.receive(ReportJobs(jobs=(holder.job(job),)))

    def settle_down(self):
        for source in self.servers.values():
            for move in list(source.state.moves):
                destination = self.servers[move.destination]
                self.receive(source.decide(departures.next_step, move))
                replies = {
                    request.claim.server: self.servers[request.claim.server].decide(grants.grant, request)
                    for request in destination.decide(claims.to_send, move)
                }
                refusal = next((reply for reply in replies.values() if isinstance(reply, Error)), None)
                outcome = refusal or {name: reply.slots for name, reply in replies.items()}
                destination.decide(arrivals.conclude_gathering, move, outcome, NOW)
                self.receive(source.decide(departures.next_step, move))
                self.receive(self.sent[-1])
                self.check()
        for server in self.servers.values():
            self.call_in(server)
        for server in self.servers.values():
            for claim in list(server.state.claims):
                self.receive(server.decide(claims.to_release, claim))
                server.decide(lambda state, claim=claim: state.claims.delete(claim))
        self.check()
