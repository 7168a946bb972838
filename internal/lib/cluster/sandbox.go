package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// janitorScript waits for its input to close, which the kernel sees to however this process ends.
// It then stops the server named in the pid file $2 and deletes the folder $1.
const janitorScript = `
read -r _
if [ -f "$2" ] && read -r pid < "$2" && kill -QUIT "$pid"; then
	tries=0
	while [ -f "$2" ] && kill -0 "$pid" && [ $((tries += 1)) -le 100 ]; do sleep 0.1; done
fi
rm -rf "$1" || { sleep 2; rm -rf "$1"; }
`

// Sandbox is a temporary folder in which a server runs as an unprivileged user.
// A separate process cleans it up, so nothing stays behind even after SIGKILL.
type Sandbox struct {
	path     string
	pidFile  string
	owner    *account
	janitor  *exec.Cmd
	lifeline io.Closer
}

// NewSandbox creates a sandbox for a server that writes its process id to pidFile, a path inside it.
func NewSandbox(pidFile string) (*Sandbox, error) {
	owner, err := serverAccount()
	if err != nil {
		return nil, err
	}
	parent := os.TempDir()
	if !owner.canReach(parent) {
		parent = "/tmp"
	}
	path, err := os.MkdirTemp(parent, "trellisc-pg-")
	if err != nil {
		return nil, fmt.Errorf("create a folder for the server: %w", err)
	}
	s := &Sandbox{path: path, pidFile: filepath.Join(path, pidFile), owner: owner}
	if err = owner.own(path); err == nil {
		err = s.startJanitor()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("prepare %s: %w", path, err), os.RemoveAll(path))
	}
	return s, nil
}

func (s *Sandbox) startJanitor() (err error) {
	s.janitor = exec.Command("/bin/sh", "-c", janitorScript, "janitor", s.path, s.pidFile)
	s.janitor.Dir = "/"
	s.owner.detach(s.janitor)
	if s.lifeline, err = s.janitor.StdinPipe(); err != nil {
		return err
	}
	return s.janitor.Start()
}

// Path is the sandbox's folder.
func (s *Sandbox) Path() string { return s.path }

// WriteFile writes a file that only the server's user can read, and returns its path.
func (s *Sandbox) WriteFile(name, content string) (string, error) {
	path := filepath.Join(s.path, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		return "", err
	}
	return path, s.owner.own(path)
}

// Run runs a program to its end, in the sandbox and as its user.
func (s *Sandbox) Run(ctx context.Context, program string, args ...string) error {
	command := exec.CommandContext(ctx, program, args...)
	// On an interrupt, initdb stops its own children.
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	if err := s.confine(command); err != nil {
		return err
	}
	_, err := output(command)
	return err
}

// Start starts a server in the sandbox, with its output going to the sandbox's log.
func (s *Sandbox) Start(program string, args ...string) (*Process, error) {
	command := exec.Command(program, args...)
	if err := s.confine(command); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(s.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", program, err)
	}
	process := &Process{command: command, dir: s, ended: make(chan struct{})}
	go func() {
		_ = command.Wait() // The log says more than the exit status.
		close(process.ended)
	}()
	return process, nil
}

func (s *Sandbox) confine(command *exec.Cmd) error {
	if folder := filepath.Dir(command.Path); !s.owner.canReach(folder) {
		return fmt.Errorf("PostgreSQL does not run as root, and other users cannot read %s: move it, or run as another user", folder)
	}
	command.Dir = s.path
	// The caller's PG variables describe some other server.
	command.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "PG") })
	command.Env = append(command.Env, "HOME="+s.path, "LC_ALL=C")
	s.owner.detach(command)
	return nil
}

func (s *Sandbox) logFile() string { return filepath.Join(s.path, "server.log") }

// Log is what the sandbox's server has printed so far.
func (s *Sandbox) Log() string {
	text, err := os.ReadFile(s.logFile())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Remove stops the server if it still runs and deletes the folder. Calling it again does nothing.
func (s *Sandbox) Remove() error {
	if s.janitor == nil {
		return nil
	}
	err := errors.Join(s.lifeline.Close(), s.janitor.Wait())
	s.janitor = nil
	if err != nil {
		return fmt.Errorf("remove %s: %w", s.path, err)
	}
	return nil
}

// output runs a command and returns what it printed, which on failure is part of the error.
func output(command *exec.Cmd) (string, error) {
	printed, err := command.CombinedOutput()
	text := strings.TrimSpace(string(printed))
	if err != nil {
		const kept = 2000
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(command.Path), err, text[max(0, len(text)-kept):])
	}
	return text, nil
}
