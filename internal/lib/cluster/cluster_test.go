package cluster_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trellisc/trellisc/internal/lib/cluster"
)

const parentVariable = "TRELLISC_TEST_BE_PARENT"

// TestMain can play a program that starts a cluster and is killed before it can stop it.
func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) == "" {
		os.Exit(m.Run())
	}
	c, err := cluster.Start(context.Background(), cluster.Options{})
	if err == nil {
		fmt.Println(c.URL(), c.DataDir())
		_, _ = io.ReadAll(os.Stdin)
		err = c.Stop()
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func connects(ctx context.Context, url string) bool {
	conn, err := pgconn.Connect(ctx, url)
	return err == nil && conn.Close(ctx) == nil
}

func gone(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func TestClusterWantsAPasswordAndStopRemovesIt(t *testing.T) {
	t.Parallel()
	c, err := cluster.Start(t.Context(), cluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	stranger, err := url.Parse(c.URL())
	if err != nil {
		t.Fatal(err)
	}
	stranger.User = url.User(stranger.User.Username())
	if !connects(t.Context(), c.URL()) || connects(t.Context(), stranger.String()) {
		t.Error("the server should accept its URL, and only with the password")
	}
	if err := errors.Join(c.Stop(), c.Stop()); err != nil {
		t.Fatal(err)
	}
	if !gone(c.DataDir()) || connects(t.Context(), c.URL()) {
		t.Error("the cluster outlived Stop")
	}
}

func TestClusterGoesWhenItsParentIsKilled(t *testing.T) {
	t.Parallel()
	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env, parent.Stderr = append(os.Environ(), parentVariable+"=1"), os.Stderr
	_, inErr := parent.StdinPipe()
	stdout, outErr := parent.StdoutPipe()
	if err := errors.Join(inErr, outErr, parent.Start()); err != nil {
		t.Fatal(err)
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	address, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
	if err != nil || !connects(t.Context(), address) {
		t.Fatalf("the parent started no cluster: %v", err)
	}
	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = parent.Wait() // It reports the kill.
	for deadline := time.Now().Add(time.Minute); !gone(dir) || connects(t.Context(), address); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the cluster in %s outlived its parent", dir)
		}
	}
}

func TestABadSettingIsReported(t *testing.T) {
	t.Parallel()
	_, err := cluster.Start(t.Context(), cluster.Options{Settings: []string{"work_mem=plenty"}})
	if err == nil || !strings.Contains(err.Error(), "work_mem") {
		t.Errorf("Start = %v, want the server's complaint", err)
	}
}

func TestAWrongBinVariableIsReported(t *testing.T) {
	t.Setenv(cluster.BinVariable, t.TempDir())
	_, err := cluster.Find(t.Context(), cluster.AnyVersion, nil)
	if err == nil || !strings.Contains(err.Error(), cluster.BinVariable) {
		t.Errorf("Find = %v, want an error that names the variable", err)
	}
}
