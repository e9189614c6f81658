package task

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/sandq/sandq/internal/inside"
	"github.com/sandq/sandq/limits"
)

const (
	testsFolder, testScript = "/tests", "/tests/test.sh"
	verifierFolder          = "/logs/verifier"
	rewardText, rewardJSON  = "reward.txt", "reward.json"
	usualVerifierSeconds    = limits.Seconds(600)
	largestReward           = limits.MiB
)

// verification is the run of one step's tests.
type verification struct {
	*environment
	step   *step
	result *StepResult
	// tests are the folders to upload, the later over the earlier. There are none if the image has its own.
	tests []string
}

// testFolders are the task's, and then the step's.
func (t *Task) testFolders(s *step) []string {
	return slices.Compact([]string{filepath.Join(t.Path, "tests"), filepath.Join(s.folder, "tests")})
}

// verifyApart runs the tests in a new environment, which has nothing of the agent's but the artifacts.
func (a *attempt) verifyApart(ctx context.Context, s *step, result *StepResult, artifacts []*spool) error {
	settings := *cmp.Or(s.verifier.Environment, &a.task.settings.Environment)
	tests := a.task.testFolders(s)
	d := definition{settings: &settings, folder: tests[len(tests)-1]}
	if !isDefined(d.folder) {
		d.folder = tests[0]
	}
	ownImage := isDefined(d.folder) || (s.verifier.Environment != nil && settings.Image != "")
	switch {
	case ownImage && s.verifier.Environment == nil:
		settings.Image, settings.Healthcheck = "", nil
	case !ownImage:
		d.folder, d.uploads = filepath.Join(a.task.Path, "environment"), true
		settings.Image = a.task.settings.Environment.Image
	}
	d.phases = []networkSettings{settings.networkSettings, s.verifier.networkSettings.or(settings.networkSettings)}
	e, err := a.start(ctx, d)
	defer e.close(ctx)
	for _, copied := range artifacts {
		if err == nil {
			err = e.restore(ctx, copied)
		}
	}
	if err != nil {
		return err
	}
	v := &verification{e, s, result, tests}
	if script, err := e.stat(ctx, testScript); err != nil {
		return err
	} else if ownImage && e.ownTests != nil && script.Type != "" {
		v.tests = nil
	}
	return v.verify(ctx, v.runOpenly)
}

// verify sets the step's rewards, with one of the ways to run the tests.
func (v *verification) verify(ctx context.Context, run func(context.Context) (Rewards, error)) (err error) {
	if err := cmp.Or(v.enterPhase(ctx, v.step.verifier.networkSettings), v.makeWorkdir(ctx)); err != nil {
		return err
	}
	v.result.Rewards, err = run(ctx)
	v.keepLogs(ctx, verifierFolder)
	return cmp.Or(v.audit(ctx), err)
}

// runOpenly is for a machine in which nothing of the agent's is running.
func (v *verification) runOpenly(ctx context.Context) (Rewards, error) {
	if err := cmp.Or(v.reset(ctx), v.uploadTests(ctx, "/")); err != nil {
		return nil, err
	}
	started, err := v.startTests(ctx, v.verifierUser(), "/")
	if err == nil {
		err = v.finishTests(ctx, started.ID)
	}
	if err != nil {
		return nil, err
	}
	return v.readRewards(ctx, verifierFolder)
}

// reset removes all that the agent may have planted. Other files in the verifier's folder may be a server's logs.
func (v *verification) reset(ctx context.Context) error {
	for _, folder := range []string{path.Dir(verifierFolder), verifierFolder} {
		entry, err := v.stat(ctx, folder)
		if err == nil && entry.Type != "folder" {
			err = v.remove(ctx, folder)
		}
		if err != nil {
			return err
		}
	}
	if err := v.share(ctx, verifierFolder); err != nil {
		return err
	}
	return v.remove(ctx, testsFolder, path.Join(verifierFolder, rewardText), path.Join(verifierFolder, rewardJSON))
}

// uploadTests makes the folder "tests" in another, from the image's own and the task's.
func (v *verification) uploadTests(ctx context.Context, parent string) error {
	if v.ownTests != nil {
		if _, err := v.Files(root).Unpack(ctx, parent, v.ownTests.open()); err != nil {
			return err
		}
	}
	for _, folder := range v.tests {
		if err := v.uploadPart(ctx, folder, path.Join(parent, testsFolder)); err != nil {
			return err
		}
	}
	return nil
}

func (v *verification) verifierUser() string { return cmp.Or(userOf(v.step.verifier.User), v.user) }

// startTests starts a shell that stays in a folder, and runs the tests once its stdin is closed.
func (v *verification) startTests(ctx context.Context, user, folder string) (inside.Process, error) {
	const wrapper = `read -r _; (cd "$0" && exec "$@") </dev/null; exit 0`
	env, err := v.attempt.expand(v.step.verifier.Env)
	if err != nil {
		return inside.Process{}, err
	}
	script := "[ -x " + testScript + " ] || exec bash " + testScript + "; " + testScript
	return v.Start(ctx, inside.Command{
		Argv: slices.Concat([]string{"sh", "-c", wrapper, v.workdir}, shell(script)), Env: env, User: user, Dir: folder,
		Stdin: true, MergeOutput: true, Timeout: valueOr(v.step.verifier.Seconds, usualVerifierSeconds).Duration(),
	})
}

// finishTests lets the tests run, and then ends what they left: it may be the agent's program.
func (v *verification) finishTests(ctx context.Context, id string) error {
	if err := v.CloseInput(ctx, id); err != nil && !errors.Is(err, inside.ErrEnded) {
		return err
	}
	log := v.attempt.logs.open("verifier.log")
	defer log.Close()
	ended, err := v.follow(ctx, id, log)
	v.result.VerifierOutput = ended.output
	switch {
	case err != nil:
		return err
	case ended.TimedOut:
		return fail(VerifierTimedOut, "the tests ran for more than %v seconds",
			valueOr(v.step.verifier.Seconds, usualVerifierSeconds))
	case ended.Signal != "":
		return fail(NoReward, "the tests were ended by %s", ended.Signal)
	}
	return v.Kill(ctx, id)
}

// readRewards prefers reward.json, as Harbor does.
func (v *verification) readRewards(ctx context.Context, folder string) (Rewards, error) {
	named, err := v.readReward(ctx, path.Join(folder, rewardJSON), parseRewardJSON)
	if err != nil {
		return nil, err
	}
	if named != nil && v.testsName(rewardJSON) {
		return named, nil
	}
	single, err := v.readReward(ctx, path.Join(folder, rewardText), parseRewardText)
	switch {
	case named == nil && single == nil && err == nil:
		return nil, fail(NoReward, "the tests wrote neither %s nor %s in %s", rewardText, rewardJSON, verifierFolder)
	case named == nil:
		return single, err
	// Tests often run the agent's program, which could have written it.
	case single != nil && single.value() != named.value():
		return nil, fail(Tampered, "%s disagrees with %s, and the tests do not name it", rewardJSON, rewardText)
	case single == nil && v.testsName(rewardText):
		return nil, fail(Tampered, "there is a reward only in %s, and the tests name %s", rewardJSON, rewardText)
	}
	return named, nil
}

// readReward returns nil if there is no such file.
func (v *verification) readReward(
	ctx context.Context, name string, parse func([]byte) (Rewards, error),
) (Rewards, error) {
	entry, err := v.stat(ctx, name)
	switch {
	case err != nil || entry.Type == "":
		return nil, err
	case entry.Type != "file" || limits.Bytes(entry.Size) > largestReward:
		return nil, fail(BadReward, "%s is not a regular file of at most %v", path.Base(name), largestReward)
	}
	data, err := v.read(ctx, name, largestReward)
	if err != nil {
		return nil, err
	}
	rewards, err := parse(data)
	if err != nil {
		return nil, fail(BadReward, "%s: %v", path.Base(name), err)
	}
	return rewards, nil
}

var commentLine = regexp.MustCompile(`(?m)^\s*#.*`)

// testsName reports whether any file of the tests has the text, outside a comment. An image's are taken to have it.
func (v *verification) testsName(text string) bool {
	found := len(v.tests) == 0
	for _, folder := range v.tests {
		_ = fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !found && entry.Type().IsRegular() {
				content, _ := v.attempt.task.readFile(filepath.Join(folder, name))
				found = bytes.Contains(commentLine.ReplaceAll(content, nil), []byte(text))
			}
			return nil
		})
	}
	return found
}

// clear leaves the next step's agent nothing of this one's tests, or of what they printed.
func (v *verification) clear(ctx context.Context) error {
	if err := v.remove(ctx, testsFolder); err != nil {
		return err
	}
	_ = v.remove(ctx, verifierFolder) // a server may be writing there
	return cmp.Or(v.share(ctx, verifierFolder), v.restore(ctx, v.ownTests))
}
