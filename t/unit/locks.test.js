// A race that no test can time: a sync clears the mark of a dropped write while a worker sets it.
import fs from 'node:fs';
import { assert, repoPath, test } from '../lib/harness.js';

const sources = fs
  .readdirSync(repoPath('src'), { recursive: true })
  .filter((name) => /\.[ch]$/.test(name))
  .map((name) => fs.readFileSync(repoPath(`src/${name}`), 'utf8'))
  .join('\n');

/** Whether each caller has taken the lock by then, or is only called with it. */
function isLocked(at) {
  const [head, name] = [...sources.slice(0, at).matchAll(/^(\w+)\([^;{]*\)\n\{/gm)].at(-1);
  const before = sources.slice(sources.lastIndexOf(head, at), at);
  // An unlock deeper inside than its lock is that of an early return.
  const steps = [...before.matchAll(/^( +)ngx_mcp_zone_(un)?lock\(/gm)];
  const lock = steps.findLastIndex((step) => !step[2]);
  if (lock >= 0) return steps.slice(lock + 1).every((step) => step[1] > steps[lock][1]);

  const calls = [...sources.matchAll(new RegExp(`^ +.*\\b${name}\\(`, 'gm'))];
  return calls.length > 0 && calls.every(({ index }) => isLocked(index));
}

test('the mark of a dropped write is changed only under the lock', () => {
  const writes = [...sources.matchAll(/^.*sync(\.|->)behind [|&]?=[^=].*$/gm)];
  assert.ok(writes.length > 0);
  assert.deepEqual(
    writes.filter(({ index }) => !isLocked(index)).map(([line]) => line),
    [],
  );
});
