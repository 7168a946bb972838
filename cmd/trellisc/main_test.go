package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/trellisc/trellisc/internal/testkit/viewtest"
)

// asCommand makes the test binary behave as trellisc.
const asCommand = "TRELLISC_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	m.Run()
}

func TestRunEndsCleanlyOnASignal(t *testing.T) {
	db := viewtest.New(t, "CREATE TABLE orders (amount integer)", "CREATE VIEW total AS SELECT sum(amount) FROM orders")
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		command := exec.CommandContext(t.Context(), os.Args[0], "run")
		command.Env = append(os.Environ(), asCommand+"=1", "DATABASE_URL="+db.URL)
		stderr, err := command.StderrPipe()
		if err == nil {
			err = command.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		log := bufio.NewReader(stderr)
		if first, _ := log.ReadString('\n'); !strings.Contains(first, "maintaining") {
			t.Fatalf("it began with %q", first)
		}
		if err := command.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		rest, _ := io.ReadAll(log)
		if err := command.Wait(); err != nil || !strings.Contains(string(rest), "shut down") {
			t.Errorf("after %v: %v\n%s", signal, err, rest)
		}
	}
}
