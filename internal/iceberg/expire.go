package iceberg

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table"

	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// expireStep is how many snapshots are left to pile up, so that most commits expire none.
const expireStep = 10

// expire drops the snapshots that a table of Spillway's own no longer wants, by its
// history.expire.* properties. The rows are safe by now, so a failure is only logged.
func (t *Table) expire(ctx context.Context) {
	properties := t.Current.Properties()
	if _, ours := properties[CreatedByKey]; !ours || !properties.GetBool(table.GCEnabledKey, true) {
		return
	}
	age := properties.GetInt64(table.MaxSnapshotAgeMsKey, table.MaxSnapshotAgeMsDefault)
	keep := max(1, properties.GetInt(table.MinSnapshotsToKeepKey, table.MinSnapshotsToKeepDefault))
	snapshots, old := t.Current.Metadata().Snapshots(), 0
	for _, snapshot := range snapshots {
		if time.Now().UnixMilli()-snapshot.TimestampMs > age {
			old++
		}
	}
	if min(old, len(snapshots)-keep) < expireStep {
		return
	}
	tried := t.Current.MetadataLocation()
	err := t.expireNow(ctx)
	if err != nil && t.Logger != nil && ctx.Err() == nil && (t.reload(ctx) != nil || !t.lostRace(err, tried)) {
		t.Logger.WarnContext(ctx, "old snapshots were not cleared; a later commit tries again",
			"location", t.Current.Location(), "error", errinfo.SafeText(Trouble("expiring snapshots", err)))
	}
}

func (t *Table) expireNow(ctx context.Context) error {
	ctx, cancel := forCall(ctx)
	defer cancel()
	files, err := t.Current.FS(ctx)
	if err != nil {
		return err
	}
	// The library's clean-up reads every manifest of the table. A history of appends needs none read.
	before := t.Current.Metadata()
	simple := onlyAppends(before)
	txn := t.through(files, before).NewTransaction()
	if err := txn.ExpireSnapshots(table.WithPostCommit(!simple)); err != nil {
		return err
	}
	committed, err := txn.Commit(ctx)
	if err != nil || !simple || !onlyAppends(committed.Metadata()) {
		return err
	}
	return removeExpired(files, before, committed.Metadata())
}

// onlyAppends reports whether the snapshots are one line of appends, with no other branch or tag.
func onlyAppends(metadata table.Metadata) bool {
	for name := range metadata.Refs() {
		if name != table.MainBranch {
			return false
		}
	}
	line := history(metadata)
	return len(line) == len(metadata.Snapshots()) && !slices.ContainsFunc(line, func(s table.Snapshot) bool {
		return s.Summary == nil || s.Summary.Operation != table.OpAppend
	})
}

// history lists the current snapshot and its ancestors, newest first.
func history(metadata table.Metadata) []table.Snapshot {
	if current := metadata.CurrentSnapshot(); current != nil {
		return table.AncestorsOf(current.SnapshotID, metadata.SnapshotByID)
	}
	return nil
}

// removeExpired deletes the metadata that only expired snapshots used. In a line of appends no data
// file dies, and a manifest that the oldest snapshot kept does not list is in no later one either.
func removeExpired(files icebergio.IO, before, after table.Metadata) error {
	kept := history(after)
	if len(kept) == 0 {
		return nil
	}
	dead := map[string]bool{}
	for _, snapshot := range before.Snapshots() {
		if after.SnapshotByID(snapshot.SnapshotID) != nil {
			continue
		}
		manifests, err := snapshot.Manifests(files)
		if errors.Is(err, fs.ErrNotExist) {
			continue // A rival expired it too.
		} else if err != nil {
			return err
		}
		dead[snapshot.ManifestList] = true
		for _, manifest := range manifests {
			dead[manifest.FilePath()] = true
		}
	}
	live, err := kept[len(kept)-1].Manifests(files)
	if err != nil {
		return err
	}
	for _, manifest := range live {
		delete(dead, manifest.FilePath())
	}
	return remove(files, slices.Collect(maps.Keys(dead)))
}

func remove(files icebergio.IO, paths []string) error {
	for _, path := range paths {
		if err := files.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
