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
	ctx, newDatabase := t.Context(), mt.Postgres(t)
	dump := fixture(t, "manager-postgres-v1.sql", func() []byte {
		address := newDatabase(t)
		s := mt.Must(store.OpenPostgres(ctx, address))(t)
		fillManager(t, s)
		mt.Check(t, s.Close())
		script := mt.Must(exec.Command("pg_dump", "--inserts", "--no-owner", "--no-privileges", address).Output())(t)
		return regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*)?\n`).ReplaceAll(script, nil) // Comments, and commands for psql.
	})
	address := newDatabase(t)
	conn := mt.Must(pgx.Connect(ctx, address))(t)
	mt.Must(conn.Exec(ctx, string(dump)))(t)
	mt.Check(t, conn.Close(ctx))

	s := mt.Must(store.OpenPostgres(ctx, address))(t)
	defer func() { mt.Check(t, s.Close()) }()
	checkManager(t, s)
}
