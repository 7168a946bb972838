package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// plannedInstall matches a package in the output of apt-get --simulate.
var plannedInstall = regexp.MustCompile(`(?m)^Inst (\S+)`)

// installDebian installs a package for the whole machine, as root or through sudo without a password.
func installDebian(ctx context.Context, tool string, wanted software, _ string) error {
	apt := func(args ...string) error {
		line := append([]string{"env", "DEBIAN_FRONTEND=noninteractive", tool}, args...)
		if os.Geteuid() != 0 {
			line = append([]string{"sudo", "--non-interactive"}, line...)
		}
		_, err := output(exec.CommandContext(ctx, line[0], line[1:]...))
		return err
	}
	err := apt("update")
	if err != nil {
		return err
	}
	for _, names := range wanted.debian {
		if err = apt(append([]string{"install", "--yes", "--no-install-recommends"}, names...)...); err == nil {
			break
		}
	}
	return err
}

// unpackDebian downloads a package and what the machine lacks for it, and unpacks them under dir.
// It keeps its own package lists, so it needs no privilege.
func unpackDebian(ctx context.Context, tool string, wanted software, dir string) error {
	work, root := filepath.Join(dir, "apt"), filepath.Join(dir, "root")
	if err := os.MkdirAll(filepath.Join(work, "lists", "partial"), 0o755); err != nil {
		return err
	}
	apt := func(args ...string) (string, error) {
		private := []string{"-o", "Dir::State::Lists=" + filepath.Join(work, "lists"), "-o", "Dir::Cache=" + work}
		command := exec.CommandContext(ctx, tool, append(private, args...)...)
		command.Dir = work
		return output(command)
	}
	if _, err := apt("update"); err != nil {
		return err
	}
	packages, err := missingPackages(apt, wanted.debian)
	if err != nil {
		return err
	}
	if _, err := apt(append([]string{"download"}, packages...)...); err != nil {
		return err
	}
	for _, archive := range newestFirst(filepath.Join(work, "*.deb")) {
		if _, err := output(exec.CommandContext(ctx, "dpkg", "--extract", archive, root)); err != nil {
			return err
		}
	}
	return errors.Join(writeLaunchers(root, filepath.Join(dir, "bin")), os.RemoveAll(work))
}

// missingPackages lists what installing the first available of the choices would add.
func missingPackages(apt func(...string) (string, error), choices [][]string) (packages []string, err error) {
	for _, names := range choices {
		var plan string
		if plan, err = apt(append([]string{"install", "--simulate", "--reinstall", "--no-install-recommends"}, names...)...); err != nil {
			continue
		}
		for _, match := range plannedInstall.FindAllStringSubmatch(plan, -1) {
			packages = append(packages, match[1])
		}
		return packages, nil
	}
	return nil, err
}

// writeLaunchers gives each unpacked program a script in bin that lets it find the unpacked libraries.
func writeLaunchers(root, bin string) error {
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	libraries := slices.Concat(newestFirst(filepath.Join(root, "usr/lib/*-linux-*")), newestFirst(filepath.Join(root, "lib/*-linux-*")))
	programs := slices.Concat(newestFirst(filepath.Join(root, "usr/lib/postgresql/*/bin/*")), newestFirst(filepath.Join(root, "usr/sbin/*")))
	for _, program := range programs {
		script := fmt.Sprintf("#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s \"$@\"\n", shellQuote(strings.Join(libraries, ":")), shellQuote(program))
		if err := os.WriteFile(filepath.Join(bin, filepath.Base(program)), []byte(script), 0o755); err != nil {
			return err
		}
	}
	return nil
}

func shellQuote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
