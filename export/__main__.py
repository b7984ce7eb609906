from joint_slu.export.command import main

main()
