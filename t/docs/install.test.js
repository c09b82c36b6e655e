// "make install" and the package's own script, under a root of the test's.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { assert, repoPath, test } from '../lib/harness.js';
import { readText } from '../lib/util.js';

const PARAMS = readText(repoPath('conf/mcp_params'));
const MODULES = ['ngx_http_mcp_auth_module.so', 'ngx_http_mcp_module.so'];

/** Installs stand-ins for the modules, for an nginx that was configured with these arguments. */
function install(lab, configured, ...settings) {
  const nginx = lab.file('nginx', `#!/bin/sh\necho "configure arguments: ${configured}" >&2\n`);
  fs.chmodSync(nginx, 0o700);
  const [auth, module] = MODULES.map((name) => lab.file(name, ''));
  const args = [`NGINX=${nginx}`, `DESTDIR=${lab.dir}`, `MODULE=${module}`, `AUTH_MODULE=${auth}`];
  args.push(`--old-file=${module}`, `--old-file=${auth}`);
  const env = { PATH: process.env.PATH };
  const result = spawnSync('make', ['-C', repoPath('.'), 'install', ...args, ...settings], { env });
  assert.equal(result.status, 0, String(result.stderr));
  return `${result.stdout}${result.stderr}`;
}

test('make install puts mcp_params beside nginx.conf', (lab) => {
  for (const [configured, modules, conf] of [
    ['--prefix=/a --conf-path=/etc/a/nginx.conf --modules-path=/lib/a', 'lib/a', 'etc/a'],
    ['--prefix=/b --conf-path=own/nginx.conf', 'b/modules', 'b/own'],
    ['--with-compat', 'usr/local/nginx/modules', 'usr/local/nginx/conf'],
  ]) {
    install(lab, configured);
    assert.deepEqual(fs.readdirSync(path.join(lab.dir, modules)), MODULES);
    assert.equal(readText(path.join(lab.dir, conf, 'mcp_params')), PARAMS);
  }
});

test('make install keeps an edited mcp_params', (lab) => {
  const file = path.join(lab.dir, 'c/conf/mcp_params');
  install(lab, '--prefix=/c');
  install(lab, '--prefix=/c');
  assert.deepEqual(fs.readdirSync(path.dirname(file)), ['mcp_params']);

  fs.writeFileSync(file, 'edited');
  assert.match(install(lab, '--prefix=/c'), /Kept your/);
  assert.deepEqual([readText(file), readText(`${file}.default`)], ['edited', PARAMS]);
});

test('with MODULES_DIR, make install needs no nginx', (lab) => {
  assert.match(install(lab, '', 'NGINX=false', 'MODULES_DIR=/d'), /copy conf\/mcp_params/);
  assert.deepEqual(fs.readdirSync(path.join(lab.dir, 'd')), MODULES);
});

test('without cjose, make install has only the router', (lab) => {
  assert.match(install(lab, '', 'MODULES_DIR=/e', 'AUTH_MODULE='), /needs cjose, was left out/);
  assert.deepEqual(fs.readdirSync(path.join(lab.dir, 'e')), ['ngx_http_mcp_module.so']);
});

test('only a purge of the package removes the state, and nothing beside it', (lab) => {
  const dir = path.join(lab.dir, 'var/lib/nginx');
  for (const name of ['body', 'mcp/inner']) fs.mkdirSync(path.join(dir, name), { recursive: true });
  const after = (action) => {
    const env = { PATH: process.env.PATH, DPKG_ROOT: lab.dir };
    assert.equal(spawnSync(repoPath('debian/postrm'), [action], { env }).status, 0);
    return fs.readdirSync(dir).sort();
  };

  for (const action of ['upgrade', 'remove']) assert.deepEqual(after(action), ['body', 'mcp']);
  for (const action of ['purge', 'purge']) assert.deepEqual(after(action), ['body']);
});
