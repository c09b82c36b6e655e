// One Chromium for the tests of the file that imports this.
import { execSync } from 'node:child_process';
import { after } from 'node:test';
import { chromium } from 'playwright-core';

export const browser = await chromium.launch({
  executablePath: execSync('command -v chromium', { encoding: 'utf8' }).trim(),
  args: ['--disable-gpu', '--disable-quic'],
});
after(() => browser.close());
