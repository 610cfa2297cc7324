"""Debian's SFTP clients upload a folder, and resume one."""

import pytest

from tests.harness.clients import Uploader

SSH = "-F /dev/null -o UserKnownHostsFile=$KNOWN_HOSTS -o IdentityAgent=none"
OPENSSH = f"""
printf '#!/bin/sh\\necho "$PASSWORD"' > askpass; chmod +x askpass
export SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force
sftp() {{ echo "$1" | command sftp {SSH} -o BatchMode=no -o User=$LOGIN -P $PORT -b - 127.0.0.1; }}
"""
RCLONE = """
export RCLONE_SFTP_HOST=127.0.0.1 RCLONE_SFTP_PORT=$PORT RCLONE_SFTP_USER=$LOGIN RCLONE_RETRIES=1
export RCLONE_SFTP_PASS=$(rclone obscure "$PASSWORD") RCLONE_SFTP_KNOWN_HOSTS_FILE=$KNOWN_HOSTS
export RCLONE_LOW_LEVEL_RETRIES=1
"""
LFTP = f"""
lftp() {{
    LFTP_PASSWORD=$PASSWORD command lftp --env-password -u $LOGIN sftp://127.0.0.1:$PORT \\
        -e "set cmd:fail-exit yes; set net:max-retries 1; set sftp:connect-program 'ssh -a -x {SSH}'; $1; bye"
}}
"""
PUTTY = '-batch -noagent -hostkey $FINGERPRINT -P $PORT -l $LOGIN -pw "$PASSWORD"'
CURL = """
mkdir .ssh; cp $KNOWN_HOSTS .ssh/known_hosts
each() {
    for file in run/*.c4gh run/*/*.c4gh; do
        curl -sS -u "$LOGIN:$PASSWORD" --noproxy '*' --ftp-create-dirs "$@" \\
            -T "$file" "sftp://127.0.0.1:$PORT/${file// /%20}"
    done
}
"""

UPLOADS = {
    "sftp": f"{OPENSSH} sftp 'put -rp run'",
    "scp": f"{OPENSSH} scp {SSH} -o User=$LOGIN -P $PORT -rp run 127.0.0.1:",
    "rclone": f"{RCLONE} rclone copy run :sftp:run; rclone check run :sftp:run; rclone about :sftp:",
    "lftp": f"{LFTP} lftp 'mirror -R --parallel=3 run run'",
    "psftp": f"echo 'put -r run' > batch; psftp {PUTTY} -b batch 127.0.0.1",
    "pscp": f"pscp {PUTTY} -sftp -r -p run 127.0.0.1:",
    "curl": f"{CURL} each",
}
RESUMPTIONS = {
    # With any server, this client resumes only the files that have been begun.
    "sftp": f"{OPENSSH} sftp '-reput -r run'; sftp 'put -r run/lane* run'",
    "rclone": UPLOADS["rclone"],
    "lftp": f"{LFTP} lftp 'mirror -R --continue run run'",
    "psftp": f"echo 'reput -r run' > batch; psftp {PUTTY} -b batch 127.0.0.1",
    "curl": f"{CURL} each -C -",
}


@pytest.mark.parametrize("client", UPLOADS)
async def test_a_folder_is_uploaded(posix, user, tmp_path, client):
    uploader = Uploader.of(posix, user, tmp_path)
    status, said = await uploader.run(UPLOADS[client])
    assert status == 0, said
    await uploader.expect_everything()


@pytest.mark.parametrize("client", RESUMPTIONS)
async def test_a_folder_is_resumed(posix, user, tmp_path, client):
    uploader = Uploader.of(posix, user, tmp_path)
    await uploader.break_off()
    status, said = await uploader.run(RESUMPTIONS[client])
    assert status == 0, said
    await uploader.expect_everything()
