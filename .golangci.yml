version: "2"

run:
  build-tags: [integration]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nilnesserr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    misspell:
      ignore-rules: [cancelled]
    nolintlint:
      require-explanation: true
      require-specific: true
    # The import order. A package may import only the packages of this module that its rule allows,
    # and a rule may allow only packages whose rules stand above it; internal/layers tests that.
    depguard:
      rules:
        internal/view:
          files: ["${config-path}/internal/view/*.go", "!$test"]
          <<: &ordered
            list-mode: lax
            deny: [{pkg: github.com/spillway-streams/spillway, desc: it is not in this package's rule in .golangci.yml}]
        record:
          files: ["${config-path}/record/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
        internal/errinfo:
          files: ["${config-path}/internal/errinfo/*.go", "!$test"]
          <<: *ordered
        internal/names:
          files: ["${config-path}/internal/names/*.go", "!$test"]
          <<: *ordered
        handlers:
          files: ["${config-path}/handlers/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
        internal/batch:
          files: ["${config-path}/internal/batch/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
        handlers/deadletter:
          files: ["${config-path}/handlers/deadletter/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/batch$
        internal/lake/rows:
          files: ["${config-path}/internal/lake/rows/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/names$
        internal/lake:
          files: ["${config-path}/internal/lake/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/lake/rows$
        handlers/deadletter/icebergtable:
          files: ["${config-path}/handlers/deadletter/icebergtable/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/batch$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/internal/lake/rows$
            - github.com/spillway-streams/spillway/internal/lake$
        internal/textfile:
          files: ["${config-path}/internal/textfile/*.go", "!$test"]
          <<: *ordered
        handlers/connect:
          files: ["${config-path}/handlers/connect/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/internal/textfile$
        serde:
          files: ["${config-path}/serde/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
        serde/registry/internal/codec:
          files: ["${config-path}/serde/registry/internal/codec/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/serde$
        serde/registry:
          files: ["${config-path}/serde/registry/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/serde/registry/internal/codec$
        serde/registry/registrytest:
          files: ["${config-path}/serde/registry/registrytest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/serde/registry/internal/codec$
            - github.com/spillway-streams/spillway/serde/registry$
        internal/graph:
          files: ["${config-path}/internal/graph/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/handlers$
        topology:
          files: ["${config-path}/topology/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/internal/graph$
        topology/icebergsink:
          files: ["${config-path}/topology/icebergsink/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/lake/rows$
            - github.com/spillway-streams/spillway/internal/lake$
            - github.com/spillway-streams/spillway/handlers/deadletter/icebergtable$
            - github.com/spillway-streams/spillway/topology$
        metrics:
          files: ["${config-path}/metrics/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
        metrics/export:
          files: ["${config-path}/metrics/export/*.go", "!$test"]
          <<: *ordered
        metrics/dashboards:
          files: ["${config-path}/metrics/dashboards/*.go", "!$test"]
          <<: *ordered
        internal/envelope:
          files: ["${config-path}/internal/envelope/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
        internal/partitioner:
          files: ["${config-path}/internal/partitioner/*.go", "!$test"]
          <<: *ordered
        internal/port:
          files: ["${config-path}/internal/port/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
        internal/tally:
          files: ["${config-path}/internal/tally/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/port$
        internal/tracing:
          files: ["${config-path}/internal/tracing/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/metrics$
        internal/core:
          files: ["${config-path}/internal/core/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/batch$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/internal/graph$
            - github.com/spillway-streams/spillway/internal/envelope$
            - github.com/spillway-streams/spillway/internal/partitioner$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/tally$
            - github.com/spillway-streams/spillway/internal/tracing$
        internal/lease:
          files: ["${config-path}/internal/lease/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/port$
        internal/kafkaerr:
          files: ["${config-path}/internal/kafkaerr/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/port$
        internal/login:
          files: ["${config-path}/internal/login/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/errinfo$
        internal/franz:
          files: ["${config-path}/internal/franz/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/lease$
            - github.com/spillway-streams/spillway/internal/kafkaerr$
        internal/telemetry:
          files: ["${config-path}/internal/telemetry/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/metrics$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/tally$
        internal/runner:
          files: ["${config-path}/internal/runner/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/batch$
            - github.com/spillway-streams/spillway/internal/graph$
            - github.com/spillway-streams/spillway/internal/envelope$
            - github.com/spillway-streams/spillway/internal/partitioner$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/core$
            - github.com/spillway-streams/spillway/internal/telemetry$
        internal/driver:
          files: ["${config-path}/internal/driver/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/port$
        processor:
          files: ["${config-path}/processor/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/login$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/graph$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/metrics$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/partitioner$
            - github.com/spillway-streams/spillway/internal/tally$
            - github.com/spillway-streams/spillway/internal/tracing$
            - github.com/spillway-streams/spillway/internal/core$
            - github.com/spillway-streams/spillway/internal/franz$
            - github.com/spillway-streams/spillway/internal/runner$
            - github.com/spillway-streams/spillway/internal/driver$
        internal/readout:
          files: ["${config-path}/internal/readout/*.go", "!$test"]
          <<: *ordered
        processor/processortest:
          files: ["${config-path}/processor/processortest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/batch$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/internal/graph$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/internal/envelope$
            - github.com/spillway-streams/spillway/internal/partitioner$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/core$
            - github.com/spillway-streams/spillway/internal/runner$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/internal/readout$
        internal/weblook:
          files: ["${config-path}/internal/weblook/*.go", "!$test"]
          <<: *ordered
        processor/statuspage:
          files: ["${config-path}/processor/statuspage/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/graph$
            - github.com/spillway-streams/spillway/internal/tally$
            - github.com/spillway-streams/spillway/internal/runner$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/internal/weblook$
        internal/manager/guard:
          files: ["${config-path}/internal/manager/guard/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/names$
        internal/manager/cluster:
          files: ["${config-path}/internal/manager/cluster/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/login$
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/kafkaerr$
        internal/manager/letter:
          files: ["${config-path}/internal/manager/letter/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
        internal/manager/expr:
          files: ["${config-path}/internal/manager/expr/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/manager/letter$
        internal/manager/payload:
          files: ["${config-path}/internal/manager/payload/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/serde$
        internal/manager/store:
          files: ["${config-path}/internal/manager/store/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/payload$
        internal/manager/config:
          files: ["${config-path}/internal/manager/config/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/internal/manager/guard$
            - github.com/spillway-streams/spillway/internal/manager/cluster$
            - github.com/spillway-streams/spillway/internal/manager/expr$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/textfile$
        internal/manager/ingest:
          files: ["${config-path}/internal/manager/ingest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/handlers/deadletter/icebergtable$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/metrics$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/internal/manager/cluster$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/expr$
            - github.com/spillway-streams/spillway/internal/manager/payload$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/manager/config$
        internal/manager/triage:
          files: ["${config-path}/internal/manager/triage/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/internal/partitioner$
            - github.com/spillway-streams/spillway/internal/manager/cluster$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/expr$
            - github.com/spillway-streams/spillway/internal/manager/payload$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/manager/config$
        internal/manager/api:
          files: ["${config-path}/internal/manager/api/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/manager/guard$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/manager/ingest$
            - github.com/spillway-streams/spillway/internal/manager/triage$
        internal/manager/web:
          files: ["${config-path}/internal/manager/web/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/weblook$
            - github.com/spillway-streams/spillway/internal/manager/guard$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/payload$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/manager/ingest$
            - github.com/spillway-streams/spillway/internal/manager/triage$
            - github.com/spillway-streams/spillway/internal/manager/api$
        internal/manager:
          files: ["${config-path}/internal/manager/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/metrics/export$
            - github.com/spillway-streams/spillway/internal/weblook$
            - github.com/spillway-streams/spillway/internal/manager/guard$
            - github.com/spillway-streams/spillway/internal/manager/payload$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/manager/config$
            - github.com/spillway-streams/spillway/internal/manager/ingest$
            - github.com/spillway-streams/spillway/internal/manager/triage$
            - github.com/spillway-streams/spillway/internal/manager/api$
            - github.com/spillway-streams/spillway/internal/manager/web$
        internal/manager/cli:
          files: ["${config-path}/internal/manager/cli/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/internal/manager/guard$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/payload$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/manager/config$
            - github.com/spillway-streams/spillway/internal/manager/triage$
            - github.com/spillway-streams/spillway/internal/manager/api$
            - github.com/spillway-streams/spillway/internal/manager$
        internal/devbroker:
          files: ["${config-path}/internal/devbroker/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
        internal/tour:
          files: ["${config-path}/internal/tour/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/serde/registry/registrytest$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/metrics$
            - github.com/spillway-streams/spillway/metrics/export$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/internal/weblook$
            - github.com/spillway-streams/spillway/processor/statuspage$
            - github.com/spillway-streams/spillway/internal/manager/guard$
            - github.com/spillway-streams/spillway/internal/manager/config$
            - github.com/spillway-streams/spillway/internal/manager$
            - github.com/spillway-streams/spillway/internal/manager/cli$
            - github.com/spillway-streams/spillway/internal/devbroker$
        cmd/spillway:
          files: ["${config-path}/cmd/spillway/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/manager/cli$
            - github.com/spillway-streams/spillway/internal/tour$
        internal/kafkatest:
          files: ["${config-path}/internal/kafkatest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/devbroker$
        internal/saramaport:
          files: ["${config-path}/internal/saramaport/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/login$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/internal/driver$
            - github.com/spillway-streams/spillway/internal/errinfo$
            - github.com/spillway-streams/spillway/internal/kafkaerr$
            - github.com/spillway-streams/spillway/internal/lease$
            - github.com/spillway-streams/spillway/internal/port$
            - github.com/spillway-streams/spillway/internal/view$
            - github.com/spillway-streams/spillway/record$
        processor/saramaclient:
          files: ["${config-path}/processor/saramaclient/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/driver$
            - github.com/spillway-streams/spillway/internal/saramaport$
            - github.com/spillway-streams/spillway/processor$
        internal/bench:
          files: ["${config-path}/internal/bench/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/metrics$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/internal/readout$
            - github.com/spillway-streams/spillway/internal/kafkatest$
            - github.com/spillway-streams/spillway/processor/saramaclient$
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/serde/registry/registrytest$
        internal/interop/collector:
          files: ["${config-path}/internal/interop/collector/*.go", "!$test"]
          <<: *ordered
        internal/lake/bench:
          files: ["${config-path}/internal/lake/bench/*.go", "!$test"]
          <<: *ordered
        internal/lake/laketest:
          files: ["${config-path}/internal/lake/laketest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter/icebergtable$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/internal/graph$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/topology/icebergsink$
        internal/lake/peers:
          files: ["${config-path}/internal/lake/peers/*.go", "!$test"]
          <<: *ordered
        internal/layers:
          files: ["${config-path}/internal/layers/*.go", "!$test"]
          <<: *ordered
        internal/manager/e2e:
          files: ["${config-path}/internal/manager/e2e/*.go", "!$test"]
          <<: *ordered
        internal/manager/managertest:
          files: ["${config-path}/internal/manager/managertest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/internal/manager/letter$
            - github.com/spillway-streams/spillway/internal/manager/store$
            - github.com/spillway-streams/spillway/internal/kafkatest$
        internal/sinktest:
          files: ["${config-path}/internal/sinktest/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/handlers$
        metrics/dashboards/internal/generate:
          files: ["${config-path}/metrics/dashboards/internal/generate/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/metrics$
        examples/internal/stage:
          files: ["${config-path}/examples/internal/stage/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/metrics$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/internal/readout$
            - github.com/spillway-streams/spillway/internal/devbroker$
        examples/enricher/internal/demo:
          files: ["${config-path}/examples/enricher/internal/demo/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/examples/internal/stage$
        examples/enricher:
          files: ["${config-path}/examples/enricher/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/examples/enricher/internal/demo$
        examples/lakehouse:
          files: ["${config-path}/examples/lakehouse/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/internal/names$
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter/icebergtable$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/topology/icebergsink$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/examples/internal/stage$
        examples/splitter/internal/demo:
          files: ["${config-path}/examples/splitter/internal/demo/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/record$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/serde/registry/registrytest$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/examples/internal/stage$
        examples/splitter:
          files: ["${config-path}/examples/splitter/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/topology$
            - github.com/spillway-streams/spillway/metrics/export$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/processor/statuspage$
            - github.com/spillway-streams/spillway/examples/splitter/internal/demo$
            - github.com/spillway-streams/spillway/processor/saramaclient$
        internal/chaos/app:
          files: ["${config-path}/internal/chaos/app/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/handlers$
            - github.com/spillway-streams/spillway/handlers/deadletter$
            - github.com/spillway-streams/spillway/processor$
            - github.com/spillway-streams/spillway/processor/saramaclient$
            - github.com/spillway-streams/spillway/serde$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/topology$
        internal/chaos/check:
          files: ["${config-path}/internal/chaos/check/*.go", "!$test"]
          <<: *ordered
        internal/chaos:
          files: ["${config-path}/internal/chaos/*.go", "!$test"]
          <<: *ordered
          allow:
            - github.com/spillway-streams/spillway/internal/chaos/app$
            - github.com/spillway-streams/spillway/internal/chaos/check$
            - github.com/spillway-streams/spillway/serde/registry$
            - github.com/spillway-streams/spillway/serde/registry/registrytest$
