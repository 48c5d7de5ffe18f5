# A build that you start by hand, and a weekly relabel. docs/prefect.md says how to deploy them.
# Copy this file to a folder of your own, and change /data to where the worker finds your files.
# Prefect stores everything here, so secrets belong in avgaze.toml or in the worker's AVGAZE_* variables.
name: avgaze

# The worker has avgaze installed, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /data

deployments:
  - name: videos
    entrypoint: avgaze.flows.build.build
    parameters:
      inputs: [/data/videos]
      out: /data/corpus
      settings:
        config: /data/avgaze.toml
    work_pool:
      name: avgaze

  - name: weekly
    entrypoint: avgaze.flows.schedule.scheduled_relabel
    parameters:
      corpus: /data/corpus
      config: /data/avgaze.toml
      train: false
    schedules:
      - cron: "0 3 * * 0"
        timezone: UTC
    work_pool:
      name: avgaze
