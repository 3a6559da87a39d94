#!/usr/bin/python3
"""Stands in for qstat and qselect of OpenPBS, for bjobs and for `flux jobs`, by its file's name.

Each line of ~/jobs is a job: ID OWNER running|waiting HOST,HOST NAME. Only the options that
whyhang uses are known.
"""

import pwd
import re
import sys
from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    id: str
    owner: str
    runs: bool
    hosts: list[str]
    name: str


def read_jobs() -> list[Job]:
    rows = [line.split() for line in Path.home().joinpath("jobs").read_text().splitlines()]
    return [Job(row[0], row[1], row[2] == "running", row[3].split(","), row[4]) for row in rows]


def own_running_jobs() -> list[Job]:
    return [job for job in read_jobs() if job.runs and job.owner == "scientist"]


def find(wanted: str, complaint: str) -> list[Job]:
    """An array's id stands for all of its elements."""
    found = [job for job in read_jobs() if wanted in (job.id, job.id.split("[")[0])]
    if not found:
        sys.exit(complaint)
    return found


def qstat(ids: list[str]) -> None:
    for wanted in ids:
        number = wanted.split(".")[0].removesuffix("[]")
        for job in find(number, f"qstat: Unknown Job Id {wanted}"):
            print(f"Job Id: {job.id}.master\n    Job_Name = {job.name}")
            print(f"    Job_Owner = {job.owner}@login\n    job_state = {'QR'[job.runs]}")
            if job.runs:
                # The real lines are 78 columns wide. These break within a few short names.
                places = "+".join(f"{host}/0*2" for host in job.hosts)
                print("    exec_host = " + "\n\t".join(re.findall(".{1,8}", places)))
            print()


def bjobs(form: str, which: str) -> None:
    fields = form.removesuffix(" delimiter='|'").split()
    for job in own_running_jobs() if which == "-r" else find(which, f"Job <{which}> is not found"):
        number, _, index = job.id.rstrip("]").partition("[")
        values = {
            "jobid": number,
            "jobindex": index or "0",
            "stat": "RUN" if job.runs else "PEND",
            "user": job.owner,
            "exec_host": ":".join(f"2*{host}" for host in job.hosts) if job.runs else "-",
            "job_name": job.name,
        }
        print("|".join(values[field] for field in fields))


def flux_jobs(form: str, which: str) -> None:
    is_all = which == "--filter=running"
    for job in own_running_jobs() if is_all else find(which, f"JobID {which} unknown"):
        row = form.removeprefix("--format=").replace("{id.f58}", "ƒ" + job.id[1:])
        user, nodes = pwd.getpwnam(job.owner).pw_uid, ",".join(job.hosts) if job.runs else ""
        state = "RUN" if job.runs else "SCHED"
        print(row.format(state=state, userid=user, nodelist=nodes, name=job.name))


match [Path(sys.argv[0]).name, *sys.argv[1:]]:
    case ["qselect", "-T", "-s", "R", "-u", "scientist"]:
        print("\n".join(f"{job.id}.master" for job in own_running_jobs()))
    case ["qstat", "-f", "-t", *ids]:
        qstat(ids)
    case ["bjobs", "-noheader", "-o", form, which]:
        bjobs(form, which)
    case ["flux", "jobs", "-n", form, which]:
        flux_jobs(form, which)
    case words:
        sys.exit(f"the stand-in does not know {words}")
