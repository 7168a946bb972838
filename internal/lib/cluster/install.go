package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// completeMarker tells a finished install in the cache from an interrupted one.
const completeMarker = ".complete"

// software is something to find on the machine or to install.
type software struct {
	name   string
	conda  string     // conda-forge's package, if it has one
	debian [][]string // sets of Debian's packages, of which the first on offer is taken
	brew   string     // Homebrew's formula, if it has one
	// condaLast is set when conda-forge's build lacks something that the others have.
	condaLast bool
	// folders lists where it may already be.
	folders func(context.Context) []string
	// usable reports whether a folder holds it.
	usable func(ctx context.Context, bin string) bool
}

// installer is a way to install software. It may put it under dir, with the programs in dir/bin.
type installer struct {
	tool string
	run  func(ctx context.Context, tool string, wanted software, dir string) error
}

// installers has first those that change nothing outside the cache.
func (s software) installers() []installer {
	var conda []installer
	if s.conda != "" {
		conda = []installer{{"micromamba", installConda}, {"mamba", installConda}, {"conda", installConda}}
	}
	others := []installer{{"apt-get", unpackDebian}, {"apt-get", installDebian}}
	if s.brew != "" {
		others = append(others, installer{"brew", installBrew})
	}
	if s.condaLast {
		return append(others, conda...)
	}
	return append(conda, others...)
}

// obtain returns the folder of the software's programs, installing it if need be.
func (s software) obtain(ctx context.Context, progress func(string)) (string, error) {
	owner, err := serverAccount()
	if err != nil {
		return "", err
	}
	if bin := s.locate(ctx, owner); bin != "" {
		return bin, nil
	}
	cache := cacheFolder()
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", fmt.Errorf("install %s: %w", s.name, err)
	}
	lock, err := os.Create(filepath.Join(cache, "install.lock"))
	if err != nil {
		return "", fmt.Errorf("install %s: %w", s.name, err)
	}
	defer lock.Close()
	if err := lockFile(lock); err != nil {
		return "", fmt.Errorf("install %s: %w", s.name, err)
	}
	// Another process may have installed it while we waited.
	if bin := s.locate(ctx, owner); bin != "" {
		return bin, nil
	}
	return s.install(ctx, owner, filepath.Join(cache, s.name), progress)
}

func (s software) locate(ctx context.Context, owner *account) string {
	folders := s.folders(ctx)
	for _, marker := range newestFirst(filepath.Join(cacheFolder(), "*", completeMarker)) {
		folders = append(folders, filepath.Join(filepath.Dir(marker), "bin"))
	}
	for _, bin := range folders {
		if owner.canReach(bin) && s.usable(ctx, bin) {
			return bin
		}
	}
	return ""
}

func (s software) install(ctx context.Context, owner *account, dir string, progress func(string)) (string, error) {
	var failures []error
	var tools []string
	for _, way := range s.installers() {
		tools = append(tools, way.tool)
		if _, err := exec.LookPath(way.tool); err != nil || ctx.Err() != nil {
			continue
		}
		if progress != nil {
			progress(fmt.Sprintf("installing %s with %s; this happens once", s.name, way.tool))
		}
		if err := way.into(ctx, s, dir); err != nil {
			failures = append(failures, err)
		} else if bin := s.locate(ctx, owner); bin != "" {
			return bin, nil
		} else {
			failures = append(failures, fmt.Errorf("what %s installed does not run", way.tool))
		}
	}
	if len(failures) == 0 && ctx.Err() == nil {
		return "", fmt.Errorf("found no %s, and nothing to install it with: %s", s.name, strings.Join(slices.Compact(tools), ", "))
	}
	return "", fmt.Errorf("found no %s and could not install it:\n%w", s.name, errors.Join(append(failures, ctx.Err(), os.RemoveAll(dir))...))
}

func (i installer) into(ctx context.Context, wanted software, dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := i.run(ctx, i.tool, wanted, dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, completeMarker), nil, 0o644)
}

// cacheFolder is where installs go. Root's own cache would be closed to the user that runs the server.
func cacheFolder() string {
	if os.Geteuid() == 0 {
		return "/var/cache/trellisc"
	}
	if cache, err := os.UserCacheDir(); err == nil {
		return filepath.Join(cache, "trellisc")
	}
	return filepath.Join(os.TempDir(), fmt.Sprintf("trellisc-cache-%d", os.Geteuid()))
}

func installConda(ctx context.Context, tool string, wanted software, dir string) error {
	_, err := output(exec.CommandContext(ctx, tool, "create", "--yes", "--quiet", "--prefix", dir,
		"--override-channels", "--channel", "conda-forge", wanted.conda))
	return err
}

func installBrew(ctx context.Context, tool string, wanted software, _ string) error {
	_, err := output(exec.CommandContext(ctx, tool, "install", wanted.brew))
	return err
}
