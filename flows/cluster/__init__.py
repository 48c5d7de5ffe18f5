"""Running jobs on a Ray cluster that shares no disk with this machine.

Each node runs the same workers as a local job, inside one actor. A job is a Prefect task on that node, which hands it
to the actor; the worker then reads what it needs of the job's files from this process.
"""
