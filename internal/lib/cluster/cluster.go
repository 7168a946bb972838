// Package cluster finds or installs PostgreSQL and runs throwaway servers.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	superuser    = "postgres"
	startTimeout = 2 * time.Minute
	// Another process may take a port between our choosing it and the server binding it.
	portAttempts = 5
)

// Options configures a cluster. The zero value works.
type Options struct {
	// Bin is the folder of PostgreSQL programs. By default it is what Find returns.
	Bin string
	// Settings are server settings, each as "name=value".
	Settings []string
	// Trust lets every local connection in without a password.
	Trust bool
	// Progress receives a line whenever something slow, such as an install, begins.
	Progress func(line string)
}

// Cluster is a PostgreSQL server on loopback whose files live in a temporary folder.
// Both go away on Stop, or when this process ends for any reason.
// Its methods are not safe for concurrent use.
type Cluster struct {
	bin      string
	dir      *Sandbox
	port     int
	password string
	settings []string
	server   *Process
}

// Start creates a cluster and waits until it accepts connections.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	if options.Bin == "" {
		bin, err := Find(ctx, AnyVersion, options.Progress)
		if err != nil {
			return nil, err
		}
		options.Bin = bin
	}
	c := &Cluster{bin: options.Bin, settings: options.Settings}
	if !options.Trust {
		c.password = rand.Text()
	}
	return c.create(ctx, c.initialise)
}

// Standby starts a physical standby that streams from c. SELECT pg_promote() promotes it.
func (c *Cluster) Standby(ctx context.Context) (*Cluster, error) {
	standby := &Cluster{bin: c.bin, settings: c.settings, password: c.password}
	return standby.create(ctx, func(ctx context.Context) error {
		return standby.dir.Run(ctx, filepath.Join(c.bin, "pg_basebackup"), "--dbname", c.URL(),
			"--pgdata", standby.DataDir(), "--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	})
}

func (c *Cluster) create(ctx context.Context, fill func(context.Context) error) (*Cluster, error) {
	dir, err := NewSandbox(filepath.Join("data", "postmaster.pid"))
	if err != nil {
		return nil, err
	}
	c.dir = dir
	if err = fill(ctx); err == nil {
		err = c.launchOnFreePort(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) initialise(ctx context.Context) error {
	args := []string{"--pgdata", c.DataDir(), "--username", superuser, "--encoding", "UTF8", "--no-locale", "--no-sync"}
	if c.password == "" {
		args = append(args, "--auth", "trust")
	} else {
		file, err := c.dir.WriteFile("password", c.password)
		if err != nil {
			return err
		}
		args = append(args, "--auth", "scram-sha-256", "--pwfile", file)
	}
	return c.dir.Run(ctx, filepath.Join(c.bin, "initdb"), args...)
}

func (c *Cluster) launchOnFreePort(ctx context.Context) (err error) {
	for range portAttempts {
		if c.port, err = FreePort(); err != nil {
			return err
		}
		if err = c.launch(ctx); err == nil || !strings.Contains(err.Error(), "could not bind") {
			return err
		}
	}
	return err
}

func (c *Cluster) launch(ctx context.Context) error {
	args := []string{"-D", c.DataDir(), "-p", strconv.Itoa(c.port)}
	defaults := []string{"listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"}
	for _, setting := range append(defaults, c.settings...) {
		args = append(args, "-c", setting)
	}
	server, err := c.dir.Start(filepath.Join(c.bin, "postgres"), args...)
	if err != nil {
		return err
	}
	c.server = server
	return server.AwaitReady(ctx, c.URL())
}

// URL connects to the postgres database as the superuser.
func (c *Cluster) URL() string {
	user := url.User(superuser)
	if c.password != "" {
		user = url.UserPassword(superuser, c.password)
	}
	host := net.JoinHostPort("127.0.0.1", strconv.Itoa(c.port))
	return (&url.URL{Scheme: "postgres", User: user, Host: host, Path: "/postgres", RawQuery: "sslmode=disable"}).String()
}

// Bin is the folder of the PostgreSQL programs that run the cluster.
func (c *Cluster) Bin() string { return c.bin }

// DataDir is the server's data directory.
func (c *Cluster) DataDir() string { return filepath.Join(c.dir.Path(), "data") }

// Log is what the server has logged so far.
func (c *Cluster) Log() string { return c.dir.Log() }

// Crash ends the server without a checkpoint, so that Restart runs crash recovery.
func (c *Cluster) Crash() error { return c.halt(syscall.SIGQUIT) }

// Shutdown ends the server cleanly and keeps its files for Restart.
func (c *Cluster) Shutdown() error { return c.halt(syscall.SIGINT) }

// Restart shuts the server down if it is running and starts it on the same port, with any further settings.
func (c *Cluster) Restart(ctx context.Context, settings ...string) error {
	if err := c.Shutdown(); err != nil {
		return err
	}
	c.settings = append(c.settings[:len(c.settings):len(c.settings)], settings...)
	return c.launch(ctx)
}

// Stop ends the server and deletes its files. Calling it again does nothing.
func (c *Cluster) Stop() error {
	return errors.Join(c.Crash(), c.dir.Remove())
}

func (c *Cluster) halt(signal os.Signal) error {
	if c.server == nil {
		return nil
	}
	return c.server.End(signal)
}

// FreePort returns a loopback port that nothing listens on at the moment.
func FreePort() (int, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, fmt.Errorf("choose a port: %w", err)
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

// Process is a server running in a Sandbox.
type Process struct {
	command *exec.Cmd
	dir     *Sandbox
	ended   chan struct{}
}

// AwaitReady waits until the process accepts a connection to url.
func (p *Process) AwaitReady(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	name := filepath.Base(p.command.Path)
	for {
		conn, err := pgconn.Connect(ctx, url)
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case <-p.ended:
			return fmt.Errorf("%s did not start:\n%s", name, p.dir.Log())
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w", name, errors.Join(ctx.Err(), err))
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// End signals the process and waits for it to exit.
func (p *Process) End(signal os.Signal) error {
	if err := p.command.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stop %s: %w", filepath.Base(p.command.Path), err)
	}
	<-p.ended
	return nil
}
