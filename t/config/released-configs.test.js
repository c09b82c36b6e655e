// The configurations that the last release documented still pass "nginx -t", without a warning.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { OWN_FILES, readmeConfiguration } from '../lib/examples.js';
import { assert, freePort, needsReleased, nginxAtLeast, repoPath, test } from '../lib/harness.js';
import {
  LAST_RELEASE,
  loadAuthModule,
  loadModule,
  nginxBinary,
  nginxEnv,
} from '../lib/nginx-conf.js';
import { readText } from '../lib/util.js';

const git = (...args) => execFileSync('git', args, { cwd: repoPath('.'), encoding: 'utf8' });
const released = (file) => git('show', `${LAST_RELEASE}:${file}`);

async function assertPasses(lab, name, original) {
  const dir = lab.directory(lab.uniqueName('nginx'));
  const { cert, key } = lab.certificate();
  const text = original
    .replace(/^load_module .*_mcp_module.*/m, loadModule)
    .replace(/^load_module .*_mcp_auth_module.*/m, loadAuthModule)
    .replace(/^ *(pid|access_log|\w+_temp_path) .*;/gm, '')
    .replace('http {', `http { ${OWN_FILES} access_log off;`)
    .replaceAll('127.0.0.1:8080', `127.0.0.1:${await freePort()}`)
    .replaceAll('127.0.0.1:8081', `127.0.0.1:${await freePort()}`);
  fs.writeFileSync(path.join(dir, 'nginx.conf'), text);
  const files = {
    'mcp.secret': lab.secret(),
    'tls.crt': cert,
    'tls.key': key,
    mcp_params: repoPath('conf/mcp_params'),
  };
  for (const [file, source] of Object.entries(files)) fs.copyFileSync(source, path.join(dir, file));

  const args = ['-t', '-p', `${dir}/`, '-c', 'nginx.conf', '-e', 'stderr', '-g', 'pid nginx.pid;'];
  const { status, stderr } = spawnSync(nginxBinary, args, { env: { ...process.env, ...nginxEnv } });
  assert.equal(status, 0, `${name}: ${stderr}`);
  assert.doesNotMatch(String(stderr), /\[warn\]/, name);
}

/** As its entry point fills it in. An older nginx does without what it lacks. */
function imageConfiguration(read) {
  const values = {
    MCP_RESOLVER: '127.0.0.1:1',
    MCP_UPSTREAM_HOST: 'localhost',
    MCP_UPSTREAM_PORT: '9001',
    MCP_REDIS_URL: 'redis://127.0.0.1',
    MCP_REDIS_PASSWORD_PARAMETER: '',
    MCP_SECRET_FILE: 'mcp.secret',
    MCP_RECOVER: 'notify',
    MCP_AUTH_DIRECTIVES: '',
    MCP_AUTH_HEADER_DIRECTIVE: '',
    MCP_LISTEN: '127.0.0.1:8080',
    MCP_PRIVATE_LISTEN: '127.0.0.1:8081',
    MCP_LISTEN_DIRECTIVES: 'listen 127.0.0.1:8080;',
    MCP_PRIVATE_LISTEN_DIRECTIVES: 'listen 127.0.0.1:8081;',
    MCP_UPSTREAM_RESOLVER: '127.0.0.1:1 ipv6=off',
  };
  let site = read('docker/mcp.conf.template').replace(/\$\{(\w+)\}/g, (_, name) => values[name]);
  if (!nginxAtLeast('1.27.4'))
    site = site.replace(/ resolve(?=;)| resolver .*|keepalive_min_timeout .*/g, '');
  return read('docker/nginx.conf').replace('include /tmp/conf.d/*.conf;', () => site);
}

test("the last release's README and examples", needsReleased, async (lab) => {
  const files = git('ls-tree', '-r', '--name-only', LAST_RELEASE, 'examples').match(
    /.*\/nginx\.conf$/gm,
  );
  assert.equal(files.length, 12);
  for (const file of files) await assertPasses(lab, file, released(file));
  await assertPasses(lab, 'README.md', readmeConfiguration(released('README.md')));
});

test("the last release's image", needsReleased, (lab) =>
  assertPasses(lab, 'the image', imageConfiguration(released)),
);

test("this release's image", (lab) =>
  assertPasses(
    lab,
    'the image',
    imageConfiguration((file) => readText(repoPath(file))),
  ));
