//go:build integration

package managertest

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
)

// Postgres starts a server for the test. The function creates a database on it, and returns its address.
func Postgres(t testing.TB) func(testing.TB) string {
	t.Helper()
	initdb, err := exec.LookPath("initdb")
	if debian := Must(filepath.Glob("/usr/lib/postgresql/*/bin/initdb"))(t); len(debian) > 0 {
		initdb = debian[len(debian)-1]
	} else if err != nil {
		t.Fatal("PostgreSQL is not installed; run .ci/parts/manager.sh")
	}
	dir := Must(os.MkdirTemp("", "spillway-postgres"))(t)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	var as syscall.SysProcAttr
	if os.Geteuid() == 0 { // PostgreSQL does not run as root.
		account := Must(user.Lookup("postgres"))(t)
		uid, gid := Must(strconv.Atoi(account.Uid))(t), Must(strconv.Atoi(account.Gid))(t)
		Check(t, os.Chown(dir, uid, gid))
		as.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(filepath.Dir(initdb), name), args...)
		cmd.Dir, cmd.SysProcAttr = dir, &as
		return cmd
	}
	if out, err := command("initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}

	listener := Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	Check(t, listener.Close())
	server := command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "fsync=off")
	Check(t, server.Start())
	t.Cleanup(func() {
		Check(t, server.Process.Signal(syscall.SIGQUIT))
		_ = server.Wait() // An immediate shutdown may count as a failure.
	})
	address := func(database string) string {
		return "postgres://test@127.0.0.1:" + port + "/" + database + "?sslmode=disable"
	}
	return func(t testing.TB) string {
		var conn *pgx.Conn
		kafkatest.Eventually(t, "PostgreSQL accepts connections", func() bool {
			conn, _ = pgx.Connect(t.Context(), address("postgres"))
			return conn != nil
		})
		name := "test_" + strings.ToLower(rand.Text())
		Must(conn.Exec(t.Context(), "CREATE DATABASE "+name))(t)
		Check(t, conn.Close(t.Context()))
		return address(name)
	}
}
