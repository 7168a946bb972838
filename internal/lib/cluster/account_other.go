//go:build !unix

package cluster

import (
	"errors"
	"os"
	"os/exec"
)

var errNotUnix = errors.New("a throwaway PostgreSQL server needs Linux, macOS or WSL: give the URL of a server instead")

type account struct{}

func serverAccount() (*account, error) { return nil, errNotUnix }

func (*account) own(string) error { return errNotUnix }

func (*account) canReach(string) bool { return false }

func (*account) detach(*exec.Cmd) {}

func lockFile(*os.File) error { return errNotUnix }
