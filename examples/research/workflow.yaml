name: ferry-report
brief: |
  You write a report as YAML files, one chapter at a time. Read sources with fetch, starting at the site's index.
  Each claim rests on words copied exactly from a page that you fetched.
stages:
  - id: service
    brief: Write service.yaml, on how the ferry ran and what its passengers thought.
    gates:
      - chapter: {name: service, least_claims: 3, least_sources: 2}
    limits: &per-chapter {steps: 15, tokens: 300000}

  - id: costs
    brief: Write costs.yaml, on what the ferry cost and how many people that served.
    gates:
      - chapter: {name: costs, least_claims: 3, least_sources: 2}
    limits: *per-chapter

  - id: review
    brief: Settle any disagreement between the chapters, then write summary.yaml.
    gates:
      - whole_report: {chapters: [service, costs]}
    limits: {steps: 15}
