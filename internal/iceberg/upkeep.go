package iceberg

import (
	"strconv"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// upkeepKey is the property that has the version of the defaults that a table of Spillway's was given.
// A table without it has version 1, which kept snapshots for 1 ms.
const upkeepKey, upkeepVersion = "spillway.upkeep", "2"

// snapshotLife is how long snapshots are kept. A compaction fails if the snapshot that it started from has expired.
var snapshotLife = strconv.FormatInt((3 * time.Hour).Milliseconds(), 10)

// upkeep has the properties that keep a commit's cost from growing without end.
func upkeep() iceberg.Properties {
	return iceberg.Properties{
		upkeepKey:                                 upkeepVersion,
		table.MinSnapshotsToKeepKey:               "50",
		table.MaxSnapshotAgeMsKey:                 snapshotLife,
		table.MetadataDeleteAfterCommitEnabledKey: "true",
		table.MetadataPreviousVersionsMaxKey:      "20",
		table.ManifestMergeEnabledKey:             "true",
		table.ManifestMinMergeCountKey:            "20",
		// A merge rewrites up to this much, so the default of 8 MiB would slow commits for months.
		table.ManifestTargetSizeBytesKey: "131072",
	}
}

// upgradeUpkeep returns what brings a table of version 1 up to date. An age that its owner changed stays.
func upgradeUpkeep(current iceberg.Properties) iceberg.Properties {
	if _, ours := current[CreatedByKey]; !ours || current[upkeepKey] != "" {
		return nil
	}
	changes := iceberg.Properties{upkeepKey: upkeepVersion}
	if current[table.MaxSnapshotAgeMsKey] == "1" {
		changes[table.MaxSnapshotAgeMsKey] = snapshotLife
	}
	return changes
}
