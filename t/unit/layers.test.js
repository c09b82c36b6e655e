// scripts/check-layers.sh, which "make lint" runs on src/.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { assert, repoPath, test } from '../lib/harness.js';

const SOUND = {
  'shm/zone.h': 'int find(void);',
  'shm/zone.c': 'int find(void) { return 1; }',
  'proxy/route.h': 'int route(void);',
  'proxy/route.c': '#include "shm/zone.h"\nint route(void) { return find(); }',
  'module.c': '#include "proxy/route.h"\nint handle(void) { return route(); }',
};

function check(lab, planted) {
  const dir = lab.directory(lab.uniqueName('src'));

  for (const [name, text] of Object.entries({ ...SOUND, ...planted })) {
    const file = path.join(dir, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, `${text}\n`);
    if (name.endsWith('.c'))
      execFileSync('cc', ['-I', dir, '-c', file, '-o', file.replace(/c$/, 'o')]);
  }
  return spawnSync(repoPath('scripts/check-layers.sh'), [dir, dir], { encoding: 'utf8' });
}

test('the layer check passes calls that go down', (lab) => {
  assert.equal(check(lab, {}).status, 0);
});

for (const [fault, planted, message] of [
  ['an upward include', { 'shm/a.h': '#include "proxy/route.h"' }, /shm\/a.h includes proxy/],
  ['an upward call', { 'shm/a.c': 'int route(); int a() { return route(); }' }, /uses route of/],
  ['a call to the top', { 'conf/a.c': 'int handle(); int a() { return handle(); }' }, /handle/],
  ['a question about Redis', { 'proxy/a.h': '#define A(up) (up)->conf->redis' }, /has conf->redis/],
  ['the lock of the zone', { 'admin/a.h': '#define A(z) ngx_mcp_zone_lock(z)' }, /zone_lock/],
  ['a look into the zone', { 'http/a.h': '#define A(up) (up)->zone->used' }, /has ->zone/],
  [
    'a cycle of three',
    Object.fromEntries(
      ['ab', 'bc', 'ca'].map(([own, next]) => [
        `shm/${own}.c`,
        `int ${next}(); int ${own}() { return ${next}(); }`,
      ]),
    ),
    /call each other/,
  ],
  ['a folder that is no layer', { 'misc/a.h': '#include "shm/zone.h"' }, /is in no layer/],
]) {
  test(`the layer check fails on ${fault}`, (lab) => {
    const { status, stderr } = check(lab, planted);
    assert.equal(status, 1);
    assert.match(stderr, message);
  });
}
