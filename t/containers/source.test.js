// How the Dockerfile gets nginx's source, from a folder that stands in for nginx.org.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { assert, repoPath, test } from '../lib/harness.js';

test("nginx's source is unpacked only if a listed key has signed it", (lab) => {
  const site = lab.directory('site');
  const home = fs.mkdtempSync(`${lab.dir}/gpg`);
  const sh = (script) =>
    execFileSync('sh', ['-ec', script], {
      cwd: site,
      env: { PATH: process.env.PATH, GNUPGHOME: home },
      encoding: 'utf8',
      stdio: 'pipe',
    });
  const [ann, bob] = sh(`trap 'gpgconf --kill gpg-agent' EXIT
    mkdir keys download nginx-1 && touch nginx-1/configure && tar -czf download/nginx-1.tar.gz nginx-1
    for name in ann bob; do
      gpg --batch --passphrase '' --quick-gen-key $name ed25519 sign
      gpg --armor --export $name > keys/$name.key
    done
    gpg --local-user bob --armor --detach-sign download/nginx-1.tar.gz
    gpg --with-colons --list-keys ann bob`).match(/(?<=^fpr:+)\w+/gm);

  let tries = 0;
  const unpacks = (...signers) => {
    const out = `${site}/out${++tries}`;
    const args = [`file://${site}`, '1', out, ...signers];
    const { status } = spawnSync(repoPath('docker/fetch-nginx.sh'), args);
    assert.equal(fs.existsSync(`${out}/configure`), status === 0);
    return status === 0;
  };

  assert.ok(unpacks(`ann:${ann}`, `bob:${bob}`));
  assert.ok(!unpacks(`ann:${ann}`));
  assert.ok(!unpacks(`bob:${ann}`));
  fs.appendFileSync(`${site}/download/nginx-1.tar.gz`, '\0');
  assert.ok(!unpacks(`bob:${bob}`));
});
