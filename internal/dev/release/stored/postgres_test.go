//go:build integration

package stored_test

import (
	"os/exec"
	"regexp"
	"testing"

	"github.com/jackc/pgx/v5"

	mt "github.com/spillway-streams/spillway/internal/manager/managertest"
	"github.com/spillway-streams/spillway/internal/manager/store"
)

func TestManagerPostgresV1(t *testing.T) {
	s := openPostgres(t, "manager-postgres-v1.sql", fillManager)
	checkManager(t, s)
	checkMigrated(t, s)
}

func TestManagerPostgresV3(t *testing.T) {
	checkManagerV3(t, openPostgres(t, "manager-postgres-v3.sql", fillManagerV3))
}

func openPostgres(t *testing.T, name string, fill func(*testing.T, *store.Store)) *store.Store {
	ctx, newDatabase := t.Context(), mt.Postgres(t)
	dump := fixture(t, name, func() []byte {
		address := newDatabase(t)
		s := mt.Must(store.OpenPostgres(ctx, address))(t)
		fill(t, s)
		mt.Check(t, s.Close())
		script := mt.Must(exec.Command("pg_dump", "--inserts", "--no-owner", "--no-privileges", address).Output())(t)
		return regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*)?\n`).ReplaceAll(script, nil) // Comments, and commands for psql.
	})
	address := newDatabase(t)
	conn := mt.Must(pgx.Connect(ctx, address))(t)
	mt.Must(conn.Exec(ctx, string(dump)))(t)
	mt.Check(t, conn.Close(ctx))

	s := mt.Must(store.OpenPostgres(ctx, address))(t)
	t.Cleanup(func() { mt.Check(t, s.Close()) })
	return s
}
